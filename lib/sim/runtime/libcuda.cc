// Empty on purpose: this library matters for its name alone. See CMakeLists.txt.
