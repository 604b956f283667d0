from oppg.agents.operators import (
    AlphaProjection,
    Claim,
    ExponentialTarget,
    KLProjection,
    PolynomialTarget,
    ReverseKLProjection,
)
from oppg.agents.operators.claims import claim_of


class Mine(ExponentialTarget):
    claims = {ReverseKLProjection: Claim(follows_gradient=True)}  # noqa: RUF012


def test_a_claim_binds_only_the_two_classes_that_it_names():
    class Heir(Mine):
        pass

    class OtherReverseKL(ReverseKLProjection):
        pass

    assert claim_of(Mine(), ReverseKLProjection()) == Claim(True)
    assert claim_of(Mine(), KLProjection()) is None
    assert claim_of(Heir(), ReverseKLProjection()) is None
    assert claim_of(Mine(), OtherReverseKL()) is None
    assert claim_of(ExponentialTarget(), OtherReverseKL()) is None


def test_a_projection_can_make_a_claim_that_depends_on_settings():
    class Matching(AlphaProjection):
        claims = {PolynomialTarget: lambda own, target: Claim(own.alpha == target.alpha)}  # noqa: RUF012

    assert claim_of(PolynomialTarget(0.5), Matching(0.5)) == Claim(True)
    assert claim_of(PolynomialTarget(0.25), Matching(0.5)) == Claim(False)
