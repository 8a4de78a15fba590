"""A NumPy-like library whose ops write linalg. Every front end is written in terms of it.

Its ops work out their results' shapes, compute at once what is known before run time, and
record what they need of the sizes that are not.
"""

# ruff: noqa: F403

from .branches import choose as choose
from .builder import *
from .casts import *
from .contractions import *
from .functions import *
from .indexing import *
from .integer_products import *
from .loops import *
from .movement import *
from .narrow import *
from .recurrent import *
from .reductions import *
from .resampling import *
from .scalars import *
from .sizes import *
from .sorting import *
from .types import *
from .windows import *
