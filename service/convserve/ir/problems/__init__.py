"""The few kinds of work that a back end must know, at fixed shapes and in fixed forms."""

from convserve.ir.problems.base import Problem as Problem
from convserve.ir.problems.convolve import Convolve as Convolve
from convserve.ir.problems.copy import Convert as Convert
from convserve.ir.problems.copy import StridedCopy as StridedCopy
from convserve.ir.problems.copy import View as View
from convserve.ir.problems.elementwise import Elementwise as Elementwise
from convserve.ir.problems.frame import Frame as Frame
from convserve.ir.problems.pool import Pool as Pool
from convserve.ir.problems.resize import Resize as Resize
from convserve.ir.problems.softmax import Softmax as Softmax
