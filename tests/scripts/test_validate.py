import textwrap

import pytest

import oppg
from oppg.agents.analysis.validation import probes
from oppg.agents.operators import Claim, ExponentialTarget, KLProjection
from oppg.scripts.main import main


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def one_probe(monkeypatch):
    monkeypatch.setattr(probes, "PROBES", probes.PROBES[:1])


def test_an_environment_is_validated_beside_the_probes(tmp_path, capsys):
    assert main(["validate", "agent=mpo", "env=four_rooms", "max_steps=3e5", "out=v"]) == 0
    printed = capsys.readouterr().out
    for name in [*(probe.name for probe in probes.PROBES), "oppg/FourRooms-v0"]:
        assert f"{name}: pass" in printed
    assert printed.count("as trained") == 4
    assert "does not follow ∇J, as declared" in printed
    assert printed.startswith((tmp_path / "v/validation.txt").read_text("utf-8"))
    assert (tmp_path / "v/validation.png").read_bytes().startswith(b"\x89PNG")


def test_a_users_false_claim_fails_and_is_not_inherited(tmp_path, capsys, one_probe):
    source = """
        from oppg.agents.operators import Claim, ExponentialTarget, KLProjection

        class Boastful(ExponentialTarget):
            claims = {KLProjection: Claim(follows_gradient=True)}
    """
    (tmp_path / "boastful_target.py").write_text(textwrap.dedent(source))
    (tmp_path / "mine/target").mkdir(parents=True)
    (tmp_path / "mine/target/boastful.yaml").write_text("_target_: boastful_target.Boastful\n")
    command = ["validate", "--config-dir", "mine", "target=boastful", "max_steps=1e5"]

    assert main([*command, "projection=kl"]) == 1
    assert "FAIL: it does not follow ∇J, but declares that it does." in capsys.readouterr().out
    assert main([*command, "projection=reverse_kl"]) == 0
    assert "UNDECLARED: it follows ∇J" in capsys.readouterr().out


def test_from_python_it_takes_objects_and_writes_nothing(tmp_path, one_probe):
    class Modest(ExponentialTarget):
        claims = {KLProjection: Claim(follows_gradient=False)}  # noqa: RUF012

    # So small a β is Reinforce, to within round-off.
    report = oppg.validate(target=Modest(1e-7), projection="kl", max_steps=1)
    assert report.direction == ("FAIL", "it follows ∇J, but declares that it does not")
    assert not report.passed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env=cartpole", "has no finite model"),
        ("total_steps=5", "a setting of oppg train"),
        ("gamma=1", "gamma must be below 1"),
        ("tolerance=5", "tolerance is 5"),
    ],
)
def test_what_cannot_be_validated_is_refused(setting, message, tmp_path, capsys):
    assert main(["validate", setting]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
