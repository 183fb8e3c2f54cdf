"""Groups error messages into failure modes, where one mode means one fix."""

from backtrail.projections.clustering.kinds import guess_kind
from backtrail.projections.clustering.modes import Cluster, cluster
from backtrail.projections.clustering.signatures import RULES_VERSION, Signature, explain, signature

__all__ = ["RULES_VERSION", "Cluster", "Signature", "cluster", "explain", "guess_kind", "signature"]
