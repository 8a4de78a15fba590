// RUN: quant-opt %s --quantopt-expand-fits | FileCheck %s

// One reduction finds what each row needs, and the rounding is in steps of its scale.
// CHECK-LABEL: @rows
// CHECK: %[[NEEDS:.*]] = linalg.generic {{.*}} ["parallel", "reduction"]} ins(%arg0 :
// CHECK: %[[SCALES:.*]] = linalg.generic {{.*}} ins(%[[NEEDS]] :
// CHECK: %[[STEPS:.*]] = linalg.generic {{.*}} ins(%arg0, %[[SCALES]] :
// CHECK: %[[CODES:.*]] = quantopt.quantize half_even %[[STEPS]] <u8, scale = 1.0{{.*}}, zero_point = 3>
// CHECK: return %[[CODES]], %[[SCALES]]
func.func @rows(%x: tensor<2x8xf32>) -> (tensor<2x8xi8>, tensor<2xf32>) {
  %codes, %scales = quantopt.fit %x <u8, scale = 0.5, zero_point = 3> axes [0] least_fill 0.25
      : tensor<2x8xf32> to tensor<2x8xi8>, tensor<2xf32>
  return %codes, %scales : tensor<2x8xi8>, tensor<2xf32>
}
