import json
import sys
from urllib.parse import quote

import pytest

from leakbench._records.privacy import scrub

PASSWORD = "Wi\\nt'er  2\u00e9\"0!x"


@pytest.fixture(autouse=True)
def somebody(monkeypatch):
    monkeypatch.setenv("LOGNAME", "someuser")
    monkeypatch.setenv("HOME", "/data/homes/u17")
    monkeypatch.setenv("WANDB_API_KEY", "made-up-key")
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    monkeypatch.setenv("DATABASE_URL", "mysql://app:in-a-url@db/x")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "disabled")
    monkeypatch.setattr("socket.gethostname", lambda: "somehost.example.org")
    monkeypatch.setattr(sys, "argv", ["train.py", "--password", "opensesame", "--hf-token=abcdefg"])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("someuser on somehost.example.org (somehost)", "<user> on <host> (<host>)"),
        ("/data/homes/u17/a.py and /home/other/b.py", "~/a.py and ~/b.py"),
        (r"C:\Users\Some One\a.py", r"~\a.py"),
        (r"'C:\\Users\\other\\a.py'", r"'~\\a.py'"),
        ("401 for made-up-key", "401 for <secret>"),
        ("opensesame or abcdefg", "<secret> or <secret>"),
        ("https://me:pw@example.org/x", "https://<secret>@example.org/x"),
        ("postgres://u:p@ss/w0rd@db/x", "postgres://<secret>@db/x"),
        ("redis://:pw@db", "redis://<secret>@db"),
        ("urls['postgres://u:longpassw...']", "urls['postgres://<secret>...']"),
        (
            "https://example.org/?a=1&password=plain&b=2",
            "https://example.org/?a=1&password=<secret>&b=2",
        ),
        ("https://hooks.slack.com/services/T0/B0/x", "https://hooks.slack.com/<secret>"),
        ("denied: in-a-url", "denied: <secret>"),
        ("runs['someuser_run1']['bySomeuser2']", "runs['<user>_run1']['by<user>2']"),
        ("/scratch/someuser_tmp/a", "/scratch/<user>_tmp/a"),
        ("RuntimeError: made-up-k (a.py, line 3)", "RuntimeError: <secret> (a.py, line 3)"),
        ("keys['made-up...']['…up-key']", "keys['<secret>...']['…<secret>']"),
        ("hf_" + "a1" * 17, "<secret>"),
        ("x --api-key letmein --lr 3", "x --api-key <secret> --lr 3"),
        ("login(token='longenough')", "login(token='<secret>')"),
    ],
)
def test_what_is_private_is_replaced(text, wanted):
    assert scrub(text) == wanted
    assert scrub(wanted) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "token = next(tokens)",
        "pad_token=tokenizer.eos_token, key=lambda x: x",
        "http://localhost:8080/pkg@1.0 and http://localhost:8080",
        "a made-up example",
        "parallelism is disabled",
        "self.root.children[*] and root.items",
    ],
)
def test_code_is_left_alone(text, monkeypatch):
    monkeypatch.setenv("LOGNAME", "root")
    assert scrub(text) == text


@pytest.mark.parametrize(
    "write",
    [
        repr,
        ascii,
        json.dumps,
        quote,
        lambda it: repr(it.encode()),
        lambda it: repr(repr(it)),
        lambda it: " ".join(it.split()),
    ],
)
def test_a_secret_is_found_however_it_is_escaped_and_wherever_it_is_cut(write):
    text = write(PASSWORD)
    for length in range(text.index("Wi") + 6, len(text) + 1):
        assert set(scrub(text[:length]).replace("<secret>", "")) <= set("b'\"\\")


@pytest.mark.parametrize("name", ["markdown", "html", "csv", "json", "svg"])
def test_no_format_passes_on_what_a_record_should_not_have_held(report, sample, name):
    text = "someuser somehost /home/other/x made-up-key"
    holder = {"path": text, "gain": text, "bytes_per_step": 1.0, "evidence": "other"}
    holder["kept_at"] = [{"file": text, "number": 1, "text": text}]
    found = {"holders": [holder], "holdings": [{"path": text, "bytes": 1, "device": "cpu"}]}
    given = {"access_token": "unremarkable", "device": text}
    fields = dict.fromkeys(("scenario", "reason", "summary", "fix", "diff", "source"), text)
    record = sample(leaky=found, settings={"given": given}, notes=[text], **fields)
    output = report(record, "--format", name).text
    assert "user" in output
    for private in (*text.split(), "unremarkable"):
        assert private not in output


def test_a_commit_is_kept_though_ci_has_it_in_a_variable(report, sample, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "1a" * 20)
    assert "1a1a1a1a" in report(sample(environment={"project_commit": "1a" * 20})).text


def test_a_user_named_like_one_of_our_words_changes_no_result(report, sample, monkeypatch):
    before = report(sample()).text
    for name in ("cpu", "heap", "leak"):
        monkeypatch.setenv("LOGNAME", name)
        assert report(sample()).text == before
