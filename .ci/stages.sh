# shellcheck shell=bash
# The stages of `./run test --all` and `./run lint`. Sourced by ./run after setup.sh.

stage_tests() {
  ctest --test-dir build --parallel "$cores" --output-on-failure --no-tests=error --timeout 600
}
