"""A detector does not fit its card. Is it the batch size, the moving averages or the loss?

With no GPU, these budgets are held against the stand-in: the same tensors on the CPU.
"""

import keras
import pytest
import tensorflow as tf

from pytest_tfmem import BudgetExceeded

broken = pytest.mark.xfail(strict=True, raises=BudgetExceeded)

SIDE, CLASSES = 64, 300


def one_hot_focal_loss(labels, logits):
    """Makes several tensors with a value for every class of every anchor."""
    targets = tf.one_hot(labels, CLASSES)
    probabilities = tf.nn.softmax(logits)
    return -tf.reduce_sum(targets * (1 - probabilities) ** 2 * tf.math.log(probabilities), -1)


def sparse_focal_loss(labels, logits):
    surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return (1 - tf.exp(-surprise)) ** 2 * surprise


def training_step(loss_function):
    model = keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 3)),
            keras.layers.Conv2D(16, 3, padding="same", activation="relu", name="backbone"),
            keras.layers.Conv2D(CLASSES, 1, name="class_head"),
        ]
    )
    optimizer = keras.optimizers.Adam(use_ema=True)

    @tf.function
    def train(images, labels):
        with tf.GradientTape() as tape:
            logits = model(images)
            with tf.name_scope(loss_function.__name__):
                loss = tf.reduce_mean(loss_function(labels, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    return lambda size: train(tf.ones((size, SIDE, SIDE, 3)), tf.ones((size, SIDE, SIDE), tf.int32))


@broken
@pytest.mark.mem_budget(gpu="160MB")
def test_one_hot_loss(tfmem):
    step = training_step(one_hot_focal_loss)
    tfmem.steps(lambda: step(8), 5)


@pytest.mark.mem_budget(gpu="160MB")
def test_sparse_loss(tfmem):
    step = training_step(sparse_focal_loss)
    tfmem.steps(lambda: step(8), 5)


@broken
@pytest.mark.mem_budget(gpu="11GB")
def test_batch_of_4096_on_an_11_gb_card(tfmem):
    """Never runs that batch. The failure gives the largest one that fits."""
    tfmem.scaling(training_step(sparse_focal_loss), sizes=[2, 4, 8, 16], target=4096)


@pytest.mark.mem_budget(gpu="11GB")
def test_batch_of_512_on_an_11_gb_card(tfmem):
    tfmem.scaling(training_step(sparse_focal_loss), sizes=[2, 4, 8, 16], target=512)
