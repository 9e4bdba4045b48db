//! Values, templates and input files.
