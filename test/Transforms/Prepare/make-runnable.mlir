// RUN: quant-opt %s --allow-unregistered-dialect --quantopt-make-runnable --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-NOT: npu.config
// CHECK-LABEL: func.func private @act
// CHECK-LABEL: func.func @main
// CHECK-NEXT: call @act(%arg0)
"npu.config"() {sram = 512} : () -> ()
func.func private @act(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.tanh %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "npu.act"(%x) {quantopt.reference = @act} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// A reference takes what the op's regions capture, after its operands.
// CHECK-LABEL: func.func @captures
// CHECK-NEXT: call @second(%arg1, %arg0)
func.func private @second(%a: i32, %b: f32) -> f32 {
  return %b : f32
}
func.func @captures(%x: f32, %count: i32) -> f32 {
  %y = "npu.dispatch"(%count) ({
    "npu.yield"(%x) : (f32) -> ()
  }) {quantopt.reference = @second} : (i32) -> f32
  return %y : f32
}

// -----

func.func @opaque(%x: f32) -> f32 {
  // expected-error @+1 {{cannot lower 'npu.act' to native code; give it a 'quantopt.reference'}}
  %y = "npu.act"(%x) : (f32) -> f32
  return %y : f32
}

// -----

func.func @missing(%x: f32) -> f32 {
  // expected-error @+1 {{expected the reference @act to be another function, with a body}}
  %y = "npu.act"(%x) {quantopt.reference = @act} : (f32) -> f32
  return %y : f32
}

// -----

func.func private @act(%x: f64) -> f64 {
  return %x : f64
}
func.func @other_type(%x: f32) -> f32 {
  // expected-error @+1 {{to have type '(f32) -> f32', but got '(f64) -> f64'}}
  %y = "npu.act"(%x) {quantopt.reference = @act} : (f32) -> f32
  return %y : f32
}
