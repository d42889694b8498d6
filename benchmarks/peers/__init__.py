"""conaae beside MultiVI, totalVI, scGLUE and MaxFuse, on the same cells and splits."""
