#!/usr/bin/env bash
# Shows that the bundle's script can fail: bundle_test.sh BUILD_DIR
set -euo pipefail
bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../perf/bundle
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "$(realpath "$1")"/{bin,lib} "$scratch"
cd "$scratch"
cp "$bundle/run" .
touch VERSION
cat >manifest.sh <<'END'
check good 9 bin/unfrag doctor --device "$device" --json
check bad 9 env UNFRAG_SIM=vmm=no bin/unfrag doctor --device "$device"
check absent 9 sh -c 'exit 77'
check stuck 1 sleep 60
END

expect_status() {
  local status=0
  "${@:2}" || status=$?
  ((status == $1)) || { echo "expected status $1, not $status: ${*:2}" && exit 1; }
}

expect_status 1 ./run --device sim
# A run that cannot start must leave those results alone.
expect_status 2 ./run --device 999
expect_status 2 ./run --device
expect_status 2 ./run --device sim god
mkdir -p occupied/by-something
expect_status 2 "$bundle/make" "$1" occupied
for line in '"completed": true' 'does NOT work' '^good +passed' '^bad +FAILED: status 1' \
  '^absent +skipped' '^stuck +FAILED: out of time'; do
  expect_status 0 grep -E "$line" unfrag-results.txt
done
expect_status 0 grep '"host_chunk_probes"' unfrag-results-doctor.json

# A part runs alone, and adds to the earlier results.
expect_status 0 ./run --device sim good
expect_status 0 test "$(grep -c '^===== good: passed' unfrag-results.txt)" = 2
expect_status 0 test "$(grep -c '^===== bad: FAILED' unfrag-results.txt)" = 1

# Parts that the bundle has no time left for are skipped, unless they have failed by then.
sed -i 's/total_seconds=[0-9]*/total_seconds=0/' run
expect_status 0 ./run --device sim stuck
expect_status 0 grep -E '^stuck +skipped: no time was left' unfrag-results.txt
sed -i 's/total_seconds=0/total_seconds=3/' run
printf '%s\n' SECONDS=1 'check failing 9 sh -c "echo FAILED; sleep 60"' >manifest.sh
expect_status 1 ./run --device sim failing
