"""Builds the assign op once, finalizes the TF1 graph and only runs it in the loop."""

import tensorflow as tf


def build():
    v1 = tf.compat.v1
    graph = tf.Graph()
    with graph.as_default():
        rate = v1.Variable(0.1)
        decay = v1.assign(rate, rate * 0.999)
        sess = v1.Session()
        sess.run(v1.global_variables_initializer())
    graph.finalize()

    def step():
        sess.run(decay)

    return step
