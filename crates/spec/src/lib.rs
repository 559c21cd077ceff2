//! What the user wants: types, defaults, validation and the JSON Schema.
