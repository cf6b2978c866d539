"""A detector fills a 192 GB machine over hours: it grows with each image size and evaluation.

Run with `--runxfail` to see the failures.
"""

import itertools

import keras
import pytest
import tensorflow as tf

from pytest_tfmem import BudgetExceeded

broken = pytest.mark.xfail(strict=True, raises=BudgetExceeded)


def detector_step(input_signature):
    model = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(4, 3, strides=2),
        ]
    )
    optimizer = keras.optimizers.SGD()

    @tf.function(input_signature=input_signature)
    def train(image):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(image)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    return train


def images_of_varying_size():
    return (tf.ones((1, 64 + step % 61, 64 + step % 64, 3)) for step in itertools.count())


@broken
@pytest.mark.mem_budget(host="192GB", horizon=1_000_000, leak=None, max_time=5)
def test_traces_a_graph_for_each_image_size(tfmem):
    train, images = detector_step(input_signature=None), images_of_varying_size()
    tfmem.steps(lambda: train(next(images)))


@pytest.mark.mem_budget(host="192GB", horizon=1_000_000)
def test_traces_once_for_padded_images(tfmem):
    train, images = detector_step([tf.TensorSpec((1, None, None, 3))]), images_of_varying_size()
    tfmem.steps(lambda: train(tf.image.pad_to_bounding_box(next(images), 0, 0, 128, 128)))


class SessionTrainer:
    """A TF1 training loop with an evaluation after every tenth step."""

    def __init__(self):
        v1 = tf.compat.v1
        self.weights = v1.Variable(tf.ones((64, 8)))
        self.outputs = tf.random.normal((32, 64)) @ self.weights
        loss = tf.reduce_mean(tf.square(self.outputs))
        self.update = v1.train.GradientDescentOptimizer(0.01).minimize(loss)
        self.session = v1.Session()
        self.session.run(v1.global_variables_initializer())

    def error(self):
        return tf.reduce_mean(tf.abs(self.outputs))


@pytest.fixture
def trainer():
    with tf.Graph().as_default():
        trainer = SessionTrainer()
        with trainer.session:
            yield trainer


@broken
@pytest.mark.mem_budget(leak="2KB", max_time=5)
def test_adds_ops_to_the_graph_at_each_evaluation(tfmem, trainer):
    for step in tfmem.loop():
        trainer.session.run(trainer.update)
        if step % 10 == 0:
            trainer.session.run(trainer.error())


@pytest.mark.mem_budget(leak="2KB")
def test_builds_the_evaluation_once(tfmem, trainer):
    error = trainer.error()
    trainer.session.graph.finalize()
    for step in tfmem.loop():
        trainer.session.run(trainer.update)
        if step % 10 == 0:
            trainer.session.run(error)
