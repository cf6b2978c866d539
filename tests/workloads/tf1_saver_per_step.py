"""Makes a new Saver for a TF1 graph at every step."""

import tensorflow as tf


def build():
    v1, graph = tf.compat.v1, tf.Graph()
    with graph.as_default():
        update = v1.Variable(tf.ones(8)).assign_add(tf.ones(8))
        session = v1.Session()
        session.run(v1.global_variables_initializer())

    def step():
        with graph.as_default():
            session.run(update)
            v1.train.Saver()  # guilty

    return step
