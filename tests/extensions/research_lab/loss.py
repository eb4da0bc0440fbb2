import jax.numpy as jnp
import optax


def focal_loss(logits, labels, gamma=2.0):
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (1 - jnp.exp(-cross_entropy)) ** gamma * cross_entropy
