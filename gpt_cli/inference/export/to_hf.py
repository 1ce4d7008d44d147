"""Exports a model as OPT, a GPT architecture in Hugging Face's `transformers` library.

OPT computes the same as our textbook model (`model.preset: classic`), but names its weights
differently. It has no place for what the default model adds, such as the n-gram table.
"""

from pathlib import Path

import tokenizers
import torch
import transformers
from torch import Tensor
from torch.nn import functional as F

from gpt_cli.errors import GptError
from gpt_cli.inference.language_model import LanguageModel

REQUIRED_SETTINGS = {"ngram_order": 1, "token_shift": False, "positions": "learned", "bias": True}
REQUIRED_SETTINGS |= {"repeats": False, "recall": False, "tally": False, "category": False}
REQUIRED_SETTINGS |= {"line_column": False, "word_rows": 0, "residual": True}
CANNOT_EXPORT = "Hugging Face's OPT cannot represent this model: {}. Export it in the onnx format."
POSITION_OFFSET = 2  # OPT leaves the first rows of its position embedding unused.
OPT_NAMES = {
    "embedding.characters": "model.decoder.embed_tokens",
    "embedding.positions": "model.decoder.embed_positions",
    "blocks": "model.decoder.layers",
    ".norm1": ".self_attn_layer_norm",
    ".norm2": ".final_layer_norm",
    "attention.out": "self_attn.out_proj",
    "feed_forward.up": "fc1",
    "feed_forward.out": "fc2",
}


def write(model: LanguageModel, folder: Path) -> None:
    config = model.config.model
    unsupported = [key for key, value in REQUIRED_SETTINGS.items() if getattr(config, key) != value]
    if config.activation not in ("relu", "relu2", "gelu"):
        unsupported.append("activation")
    if config.norm_position == "none":
        unsupported.append("norm_position")
    if config.ff_ratio == 0:
        unsupported.append("ff_ratio")
    if unsupported:
        settings = ", ".join(f"model.{key}: {getattr(config, key)}" for key in unsupported)
        raise GptError(
            f"No stock Hugging Face architecture has {settings}. Export this model in the onnx "
            "format, or train one with model.preset: classic."
        )
    opt = transformers.OPTForCausalLM(
        transformers.OPTConfig(
            vocab_size=len(model.vocabulary),
            hidden_size=config.n_embd,
            num_hidden_layers=config.n_layer,
            num_attention_heads=config.n_head,
            ffn_dim=config.ff_ratio * config.n_embd,
            activation_function=config.activation,
            max_position_embeddings=config.block_size,
            do_layer_norm_before=config.norm_position == "pre",
            dropout=config.dropout,
            attention_dropout=config.dropout,
            tie_word_embeddings=False,
            pad_token_id=None,
            bos_token_id=model.tokenizer.end_id,
            eos_token_id=model.tokenizer.end_id,
        )
    )
    _load_and_check(opt.eval(), model)
    # OPT has no position embeddings beyond this length.
    opt.generation_config.max_length = config.block_size
    opt.generation_config.suppress_tokens = model.tokenizer.banned_ids or None
    transformers.logging.disable_progress_bar()
    opt.save_pretrained(folder)
    _tokenizer(model).save_pretrained(folder)


@torch.no_grad()
def _load_and_check(opt: "transformers.OPTForCausalLM", model: LanguageModel) -> None:
    """Loads the model's weights into `opt`, and checks that the two give the same logits.

    The check is needed because the settings do not reveal an edit to the model's code.
    """
    weights = _opt_weights(model)
    our_shapes = {(name, weight.shape) for name, weight in weights.items()}
    opt_shapes = {(name, weight.shape) for name, weight in opt.state_dict().items()}
    if misfits := sorted({name for name, _ in our_shapes ^ opt_shapes}):
        raise GptError(CANNOT_EXPORT.format(f"it has other weights ({', '.join(misfits[:3])})"))
    opt.load_state_dict(weights)
    size = 2, min(model.config.model.block_size, 512)
    ids = torch.randint(len(model.vocabulary), size, generator=torch.Generator().manual_seed(0))
    ours, theirs = model.module(ids), opt(ids).logits
    gap = (ours - theirs).abs().max()
    if gap.isnan() or gap > 1e-4 * (1 + ours.abs().max()):
        raise GptError(CANNOT_EXPORT.format(f"its logits would differ by up to {gap:.2g}"))


def _opt_weights(model: LanguageModel) -> dict[str, Tensor]:
    """Returns the model's weights under the names, and in the layout, that OPT expects."""
    config = model.config.model
    weights: dict[str, Tensor] = {}
    for name, weight in model.module.state_dict().items():
        name = name.replace("head", "lm_head")
        if name.startswith("norm."):
            name = name.replace("norm", "model.decoder.final_layer_norm")
        for ours, theirs in OPT_NAMES.items():
            name = name.replace(ours, theirs)
        if name.endswith("attention.qkv.weight"):
            query, key, value = weight.chunk(3)
            if config.attention_scale == "width":  # OPT scales by the head size, not n_embd.
                query = query / config.n_head**0.5
            for letter, part in zip("qkv", (query, key, value), strict=True):
                prefix = name.replace("attention.qkv.weight", f"self_attn.{letter}_proj")
                weights |= {f"{prefix}.weight": part, f"{prefix}.bias": torch.zeros(len(part))}
        elif "embed_positions" in name:
            weights[name] = F.pad(weight, (0, 0, POSITION_OFFSET, 0))
        else:
            weights[name] = weight
    return weights


def _tokenizer(model: LanguageModel) -> "transformers.PreTrainedTokenizerFast":
    ids = {character: id_ for id_, character in enumerate(model.vocabulary.characters)}
    # There is no unknown token, so a character outside the vocabulary raises an error.
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids))
    line_ends = tokenizers.normalizers.Replace(tokenizers.Regex("\r\n?"), "\n")
    tokenizer.normalizer = tokenizers.normalizers.Sequence(
        [line_ends, tokenizers.normalizers.NFC()]
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(r"[\s\S]"), "isolated"
    )
    tokenizer.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=model.config.model.block_size,
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
    )
