"""Adds a new assign op to a TF1 graph inside the session.run loop."""

import tensorflow as tf


def build():
    v1 = tf.compat.v1
    graph = tf.Graph()
    with graph.as_default():
        rate = v1.Variable(0.1)
        sess = v1.Session()
        sess.run(v1.global_variables_initializer())

    def step():
        with graph.as_default():
            sess.run(v1.assign(rate, rate * 0.999))  # guilty

    return step
