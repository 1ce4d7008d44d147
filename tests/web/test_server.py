"""`gpt serve` answers scripts as the sampler would. tests/browser tests its page."""

import json
import shlex
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
import torch
from openai.types import Completion, Model

import gpt_cli
from gpt_cli.cli.serve import serve
from gpt_cli.web import request_scheduler
from tests.samples import gpt, invented_names, start
from tests.serving import fetch, send, serving, slowed, until

# OpenAI has deprecated its own completions, but not the shape, which local servers keep.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


@pytest.fixture(scope="module")
def server(run, names_run):
    with serving(run, names_run) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="-", max_retries=0, http_client=http
    ) as client:
        yield client


def test_openais_client_gets_the_samplers_text(client, run, names_run):
    listed = [Model.model_validate(model.to_dict()).id for model in client.models.list()]
    assert listed == [run.name, names_run.name]
    asked = {"model": run.name, "prompt": "The ", "max_tokens": 60, "n": 3, "seed": 4, "top_p": 0.9}
    expected = gpt_cli.load(run).generate(
        "The ", length=60, num_samples=3, seed=4, top_p=0.9, temperature=1, no_prompt=True
    )
    whole = client.completions.create(**asked, temperature=1)
    Completion.model_validate(whole.to_dict())  # the client itself checks nothing
    assert [(c.index, c.text, c.finish_reason) for c in whole.choices] == [
        (index, text, "length") for index, text in enumerate(expected)
    ]
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (4, 180)

    texts, counted = [""] * 3, {"include_usage": True}
    *chunks, last = client.completions.create(
        **asked, temperature=1, stream=True, stream_options=counted
    )
    for chunk in chunks:
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == expected and last.usage == whole.usage


def test_completions_follow_stop_echo_and_a_list_of_prompts(client, run):
    asked = {"model": run.name, "seed": 1, "max_tokens": 300}
    free = client.completions.create(**asked, prompt="The ", top_p=1).choices[0].text
    assert free == gpt_cli.load(run).generate("The ", length=300, seed=1)[0][4:]
    unasked = {
        "frequency_penalty": 0,
        "best_of": 1,
        "logit_bias": {},
        "logprobs": None,
        "user": "u",
    }
    one, other = client.completions.create(
        **asked, prompt=["The ", "A "], stop=["\n", ". "], echo=True, **unasked
    ).choices
    assert one.text == "The " + free.split("\n")[0].split(". ")[0] and one.finish_reason == "stop"
    assert other.index == 1 and other.text.startswith("A ")
    with pytest.raises(openai.NotFoundError, match=run.name):
        client.completions.create(model="other", prompt="")
    with pytest.raises(openai.BadRequestError, match="never seen"):
        client.completions.create(model=run.name, prompt="Ж", stream=True)


def test_openais_client_gets_one_model_and_may_send_its_usual_values(client, run):
    assert Model.model_validate(client.models.retrieve(run.name).to_dict()).id == run.name
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")

    def texts(**asked):
        found = client.completions.create(model=run.name, prompt="The ", max_tokens=20, **asked)
        return [choice.text for choice in found.choices]

    assert texts(top_p=0) == texts(temperature=0)
    usual = {"n": 2, "best_of": 2, "suffix": "", "stream_options": {"include_usage": None}}
    assert texts(seed=-1, **usual) == texts(seed=-1, n=2) != texts(seed=-2, n=2)


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_a_text_is_scored_as_evaluation_tools_do_it(client, run, names_run, max_tokens):
    asked = {"echo": True, "logprobs": 2, "max_tokens": max_tokens, "temperature": 0}
    for folder, start_token, text in ((run, "", "The cat paints"), (names_run, "\n", "bak")):
        model = gpt_cli.load(folder)
        (choice,) = client.completions.create(model=folder.name, prompt=text, **asked).choices
        assert choice.text.startswith(text) and len(choice.text) == len(text) + max_tokens
        scores, ids = choice.logprobs, model.encode(start_token + choice.text)
        assert scores.tokens == list(choice.text)
        assert scores.text_offset == list(range(len(choice.text)))
        rows = model.module(torch.tensor([ids]))[0].log_softmax(-1).detach()
        expected = [rows[at, id_].item() for at, id_ in enumerate(ids[1:])]
        unscored = [] if start_token else [None]
        assert scores.token_logprobs == pytest.approx(unscored + expected, abs=1e-4)
        likeliest = model.decode(rows[-2].topk(2).indices)
        assert set(scores.top_logprobs[-1]) == {*likeliest, choice.text[-1]}


@pytest.mark.parametrize("prompt", ["", "The "])
def test_a_completion_has_the_same_logprobs_when_streamed(client, run, prompt):
    asked = {"model": run.name, "prompt": prompt, "max_tokens": 30, "seed": 2}
    whole = client.completions.create(**asked, logprobs=0)
    (choice,) = Completion.model_validate(whole.to_dict()).choices
    assert choice.text == client.completions.create(**asked).choices[0].text
    assert choice.logprobs.text_offset == list(range(len(prompt), len(prompt) + 30))
    assert [list(top) for top in choice.logprobs.top_logprobs] == [[c] for c in choice.text]
    (chunk,) = client.completions.create(**asked, logprobs=0, stream=True)
    assert chunk.choices[0].logprobs == choice.logprobs


def test_each_interface_names_an_option_in_its_own_way(client, run):
    with pytest.raises(gpt_cli.GptError, match=r"^num_samples should be at least 1\.$"):
        gpt_cli.load(run).generate(num_samples=0)
    error = gpt("sample", run, "-n", 0, code=1).stderr
    assert error == "Error: --num-samples should be at least 1.\n"
    with pytest.raises(openai.BadRequestError, match="n should be at least 1") as refusal:
        client.completions.create(model=run.name, prompt="", n=0)
    assert refusal.value.param == "n"


def test_ten_clients_at_once_each_get_their_own_text(server, run):
    def ask(seed):
        return fetch(server, "/v1/completions", {"seed": seed, "max_tokens": 200})["choices"][0][
            "text"
        ]

    model = gpt_cli.load(run)
    with ThreadPoolExecutor(10) as clients:
        together = list(clients.map(ask, range(10)))
    assert together == [model.generate(length=200, seed=seed)[0] for seed in range(10)]


@pytest.mark.parametrize("asked", [{"stream": True}, {}, {"n": 4}, {"match": "never"}])
def test_a_client_that_leaves_stops_its_generation(server, asked):
    with slowed(server.store.model(None)) as passes:
        connection = send(server, "/v1/completions", {"max_tokens": 10_000} | asked)
        until(lambda: len(passes) > 8)
        connection.close()
        until(lambda: not server.scheduler.active_requests)
        before = len(passes)
        fetch(server, "/v1/completions", {"max_tokens": 30})
    assert before < 500 and len(passes) - before <= 30 + 5


def test_too_many_requests_are_refused(server, monkeypatch):
    monkeypatch.setattr(request_scheduler, "MAX_REQUESTS", 1)
    with slowed(server.store.model(None)) as passes:
        connection = send(server, "/v1/completions", {"max_tokens": 10_000})
        until(lambda: passes)
        fetch(server, "/v1/completions", {}, status=429)
        connection.close()
        until(lambda: not server.scheduler.active_requests)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"max_tokens": 10_001}, 400, "max_tokens"),
        ({"n": 129}, 400, "128 at most"),
        ({"n": 100, "max_tokens": 10_000}, 400, "200,000"),
        ({"prompt": "a" * 20_001}, 400, "20,000"),
        ({"prompt": [1, 2]}, 400, "string"),
        ({"temperature": -1}, 400, "temperature"),
        ({"logprobs": 21}, 400, "logprobs should be at most 20."),
        ({"best_of": 3, "n": 2}, 400, "best_of"),
        ({"suffix": "end"}, 400, "suffix"),
        ({"match": "zzz", "temperature": 0}, 400, "max_tokens"),
        ({"presence_penalty": 1}, 400, "presence_penalty"),
        ({"match": "((a{999}){999}){999}"}, 400, "100,000"),
        ({"match": "(?a)(?u)a"}, 400, "not a regular expression"),
        ('{"temperature": NaN}', 400, "temperature"),
        ('{"prompt": "\\ud800"}', 400, "JSON"),
        ("[" * 10_000, 400, "JSON"),
        ([b" " * 2**16] * 5, 413, "256 KB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_are_refused(server, body, status, message):
    assert message in fetch(server, "/v1/completions", body, status=status)["error"]["message"]


def test_a_large_body_is_refused_unread(server):
    fetch(server, "/v1/completions", "", {"Content-Length": str(10**12)}, status=413)


def test_other_sites_are_refused(server):
    port = server.url.rpartition(":")[2]
    for headers in [
        {"Host": f"site.example:{port}"},
        {"Host": f"localhost.site.example:{port}"},
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ]:
        fetch(server, "/v1/models", None, headers, status=403)
        fetch(server, "/v1/completions", {}, headers, status=403)
    own = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    fetch(server, "/v1/completions", {"max_tokens": 1}, own)


def test_the_server_serves_only_its_own_files(server, run):
    assert "<title>" in fetch(server, "/")
    for path in ("/../app.py", "/%2e%2e/app.py", "/..%2fapp.py", f"/{run}/config.yaml", "/v1/x"):
        fetch(server, path, status=404)
    fetch(server, "/v1/completions", {"model": str(run)}, status=404)


def test_no_answer_shows_a_path(train, tmp_path):
    (text := tmp_path / "list.txt").write_text("\n".join(invented_names()))
    run = train(text, data__format="lines")
    text.unlink()
    with serving(run) as server:
        named = {"model": run.name}
        answers = [fetch(server, f"/page/{name}", named) for name in ("run", "command")]
        answers.append(fetch(server, "/page/seen", named | {"items": ["ba"]}, status=400))
        answers.append(fetch(server, "/v1/completions", {"new_only": True}, status=400))
        answers.append(fetch(server, "/v1/completions", {"known_words": True}, status=400))
        (run / "best.safetensors").write_text("damaged")
        answers += [fetch(server, f"/page/{name}", named) for name in ("run", "runs")]
        answers.append(fetch(server, "/v1/completions", named, status=503))
    assert tmp_path.parent.name not in json.dumps(answers)


def test_the_command_gives_the_same_text(run):
    shutil.copytree(run, "runs/my run")
    asked = {
        "prompt": "The cat.\n",
        "seed": 0,
        "temperature": 1.2,
        "top_k": 5,
        "stop": ["!", "zeb"],
        "known_words": True,
    }
    with serving("runs") as server:
        text = fetch(server, "/v1/completions", asked | {"echo": True})["choices"][0]["text"]
        command = fetch(server, "/page/command", asked | {"model": "my run"})["command"]
    assert gpt(*shlex.split(command)[1:]).stdout == text + "\n"


def test_a_run_that_goes_on_is_served_at_its_newest_best(train):
    run = train()
    with serving(run) as server:
        assert fetch(server, "/page/load", {"model": run.name}) == {"step": 12}
        gpt_cli.train(run, {"train.steps": 40}, resume=True)
        text = fetch(server, "/v1/completions", {"seed": 1, "max_tokens": 50})["choices"][0]["text"]
        assert fetch(server, "/page/run", {"model": run.name})["best_step"] == 40
    assert [text] == gpt_cli.load(run).generate(seed=1, length=50)


def test_runs_of_one_name_stay_apart(run, classic_run):
    for folder, source in (("a", run), ("b", classic_run)):
        shutil.copytree(source, f"{folder}/my")
    shutil.copytree(run, "b/my-2")
    with serving("a/my", "b", "a/my/last.safetensors", "a/my") as server:
        assert list(server.store.runs.paths) == ["my", "my-3", "my-2", "my/last"]


def test_runs_may_come_go_and_be_damaged(run, classic_run):
    shutil.copytree(run, "runs/b")
    shutil.copytree(run, "runs/a")
    Path("runs/a/best.safetensors").write_text("damaged")
    with serving("runs") as server:
        shutil.copytree(classic_run, "runs/sweep/c")
        Path("runs/sweep/.sweep.json").write_text("{}")
        assert fetch(server, "/v1/models/sweep%2Fc")["id"] == "sweep/c"
        listed = fetch(server, "/page/runs", {})["runs"]
        assert [(each["name"], each["state"]) for each in listed] == [
            ("a", "unreadable"), ("b", "finished"), ("sweep/c", "finished"),
        ]  # fmt: skip
        for name in "ab":
            shutil.rmtree(f"runs/{name}")
        assert fetch(server, "/v1/completions", {"max_tokens": 1})["model"] == "sweep/c"
        shutil.rmtree("runs")
        assert fetch(server, "/v1/models")["data"] == []
        fetch(server, "/v1/completions", {}, status=404)


def test_the_command_prints_its_address_and_ends_on_a_signal(run):
    with start("serve", run, "--port", 0) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            endless = send(SimpleNamespace(url=url), "/v1/completions", {"match": "never"})
            assert fetch(SimpleNamespace(url=url), "/v1/models")["data"][0]["id"] == run.name
        finally:
            process.send_signal(signal.SIGINT if sys.platform != "win32" else signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=30)[1]
        endless.close()


def test_a_taken_port_a_missing_run_and_a_missing_extra_are_explained(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = gpt("serve", run, "--port", taken.getsockname()[1], code=1).stderr
    assert "is taken" in error and error.count("\n") == 1
    assert "no checkpoint" in gpt("serve", run, "absent", "--port", 0, code=1).stderr
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(gpt_cli.GptError, match=r'pip install -e "\.\[serve\]"'):
        serve([Path(run)])
