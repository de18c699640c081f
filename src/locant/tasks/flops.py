"""The arithmetic in one update."""

from locant.config.schema import Config


def step_flops(config: Config, vocab_size: int) -> int:
    """Of one update's matrix products, padding included, and without a position scheme's own."""
    model, length = config.model, config.data.max_length
    # Multiply-adds for one slot. Attention has four projections, then logits and their mixture.
    attention = model.heads * (model.key_width + model.value_width) * (2 * model.d_model + length)
    feed_forward = 2 * model.d_model * model.d_ff
    forward = (
        model.encoder_layers * (attention + feed_forward)
        + model.decoder_layers * (2 * attention + feed_forward)
        + model.d_model * vocab_size
    )
    # A multiply-add is two operations, and the backward pass has two products for each one.
    return 6 * forward * config.batch_rows * length
