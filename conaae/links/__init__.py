"""Tables that link the features of two modalities.

A table has one column of feature names per modality, named after it, and a ``weight``. A negative weight says that one
feature falls as the other rises, as methylation does with expression.
"""

from conaae.links.antibodies import antibodies_to_genes
from conaae.links.automatic import between, equal_names
from conaae.links.peaks import peaks_to_genes
from conaae.links.table import check_table, read_table

__all__ = ["antibodies_to_genes", "between", "check_table", "equal_names", "peaks_to_genes", "read_table"]
