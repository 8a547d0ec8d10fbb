"""Signal features and batch transforms: plain functions of arrays."""
