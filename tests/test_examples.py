"""The examples do what they say."""

import functools

import numpy as np

import train_digits
from support import on_xla


def test_the_digit_classifier_learns():
    assert train_digits.train("digits").accuracy >= train_digits.REQUIRED_ACCURACY


def test_distilgpt2_chooses_the_tokens_that_it_chooses_on_xla():
    # The hardware check leaves this test out, and need not have its packages.
    import generate_text

    tokenizer, weights = generate_text.load()
    prompt = np.array(tokenizer.encode("Monday, Tuesday, Wednesday,").ids, np.int32)
    generate = functools.partial(generate_text.generate, count=20)
    tokens = generate(weights, prompt).tolist()
    assert tokenizer.decode(tokens).startswith(" Thursday")
    assert tokens == on_xla(generate, weights, prompt).tolist()
