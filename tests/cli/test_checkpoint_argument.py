"""Commands take their checkpoint in either of two ways."""

from tests.samples import gpt_in_process


def test_the_checkpoint_is_the_first_argument_or_an_option(run, text_file):
    scores = {
        gpt_in_process("eval", *words, "--json").stdout
        for words in ([run, text_file], ["--ckpt", run, text_file])
    }
    assert len(scores) == 1
    assert "CKPT" in gpt_in_process("sample", code=2).stderr
