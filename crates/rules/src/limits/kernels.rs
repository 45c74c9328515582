//! The caps of the virtual GPU's checks.
