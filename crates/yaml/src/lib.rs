//! One YAML 1.1 loader for every input format, and the writer.
