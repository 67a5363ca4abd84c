"""The few kinds of work that a back end must know, at fixed shapes and in fixed forms."""

from convserve.ir.problems.base import Problem as Problem
from convserve.ir.problems.convolve import Convolve as Convolve
from convserve.ir.problems.copy import Convert as Convert
from convserve.ir.problems.copy import StridedCopy as StridedCopy
from convserve.ir.problems.copy import View as View
from convserve.ir.problems.elementwise import Elementwise as Elementwise
from convserve.ir.problems.frame import Frame as Frame
from convserve.ir.problems.indexing import Put as Put
from convserve.ir.problems.indexing import Take as Take
from convserve.ir.problems.indexing import TopK as TopK
from convserve.ir.problems.lines import Normalise as Normalise
from convserve.ir.problems.lines import Softmax as Softmax
from convserve.ir.problems.matmul import Attention as Attention
from convserve.ir.problems.matmul import MatMul as MatMul
from convserve.ir.problems.pool import Pool as Pool
from convserve.ir.problems.reduce import Reduce as Reduce
from convserve.ir.problems.resize import Resize as Resize
