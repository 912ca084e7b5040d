"""Every kind of section that a job may have."""

from typing import Any

from catsieve.analysis.base import Analysis
from catsieve.checks.agreement import AgreementAnalysis
from catsieve.checks.independence import IndependenceAnalysis
from catsieve.efficiency.analysis import SelectionAnalysis
from catsieve.join.analysis import JoinAnalysis
from catsieve.maps.analysis import MapsAnalysis
from catsieve.sweights.analysis import SWeightsAnalysis

# In the order in which they run. A later one may use what an earlier one found.
ANALYSES: list[Analysis[Any, Any]] = [
    JoinAnalysis(),
    MapsAnalysis(),
    SWeightsAnalysis(),
    SelectionAnalysis(),
    AgreementAnalysis(),
    IndependenceAnalysis(),
]
