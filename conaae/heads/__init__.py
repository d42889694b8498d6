"""Small models fitted after the networks: labels, novelty, fusion, translation, matching and the diagnosis."""
