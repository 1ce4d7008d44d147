"""Takes short samples from a model in training, for TensorBoard and the summary."""

import torch

from gpt_cli.config.sampling import Sampling
from gpt_cli.data.tokenizer import Tokenizer
from gpt_cli.device import CPU, device_of
from gpt_cli.inference.inspection import attention_maps
from gpt_cli.inference.sampling.decoding_model import DecodingModel, is_small
from gpt_cli.inference.sampling.sampler import Generated, Sampler
from gpt_cli.kernels.install import copy_on
from gpt_cli.model.gpt import GPT

MAP_LENGTH = 32  # An attention map, or picture of attention weights, spans this many characters.
MAP_ITEMS = 4  # An item of a list, such as a name, can be short. Maps show the longest of so many.


def sample_texts(model: GPT, tokenizer: Tokenizer, count: int, length: int) -> list[Generated]:
    """Returns samples with no prompt and the default options, always from the same seed."""
    # A small model samples faster on the CPU. So does any model on Apple's GPUs (MPS), which may
    # compile attention again for each length of the text.
    device = device_of(model)
    if device.type == "mps" or (device != CPU and is_small(model)):
        model = copy_on(model, CPU)
    options = Sampling(length=length, seed=0)
    return Sampler(DecodingModel.of(model, count), tokenizer, "", options).generate(count)


def preview_text(model: GPT, tokenizer: Tokenizer, length: int) -> str:
    """Returns a short sample from any model, even one that has not yet learnt to end an item."""
    count, length = (8, length // 4) if tokenizer.has_one_line_items else (1, length)
    return "\n".join(
        f"[{category}] {text}" if category else text
        for text, _, category in sample_texts(model, tokenizer, count, length)
    )


def preview_attention(model: GPT, tokenizer: Tokenizer) -> tuple[list[torch.Tensor], str]:
    """Returns the attention maps of a short sample, and the window that they are maps of.

    The pictures show their text and may be shared. That is why they do not use the training text.
    """
    length = min(MAP_LENGTH, model.config.block_size)
    samples = sample_texts(model, tokenizer, MAP_ITEMS if tokenizer.is_list else 1, length)
    text, _, category = max(samples, key=lambda sample: len(sample.text))
    text = tokenizer.start_of_sample("") + text
    window = tokenizer.encode_window(text, [category], 2 * MAP_LENGTH)[:, :length]
    return attention_maps(model, window), tokenizer.vocabulary.decode(window[0])
