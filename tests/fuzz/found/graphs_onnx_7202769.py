# python -m fuzz --only graphs --backends onnx --seed 7202769 --cases 1
# wrong result of a model
# t0[15, 1, 0, 0] is 0.15903472900390625, not 0.1590331830084324 ± 1.1e-06; 1 of 648 elements are wrong
import numpy as np
import treadle
from treadle import te, tir
from fuzz.graphs import Graph; g = Graph(62701473, tame=True)
v_0 = g.input('v_0', (24, 2, 3, 3), 'float32')
v_1 = g.weights('v_1', (3, 2, 3, 3), 'float32', 'trained')
v_2 = g.add('Conv', v_0, v_1, group=1, strides=[1, 1], pads=[1, 1, 1, 1])
v_3 = g.add('Div', v_2, v_2)
v_4 = g.weights('v_4', (19,), 'float32', 'trained')
v_5 = g.weights('v_5', (19, 3, 5, 5), 'float32', 'trained')
v_6 = g.add('Conv', v_3, v_5, v_4, group=1, strides=[1, 1], pads=[2, 2, 2, 2])
counts = g.check([v_2, v_6], strict=False)
