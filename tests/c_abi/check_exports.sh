#!/usr/bin/env bash
# The library exports the header's functions and nothing else, and the header is plain C99.
set -euo pipefail
library=$1 header=$2

cc -std=c99 -pedantic -Wall -Werror -fsyntax-only -x c "$header"
diff <(sed 's|//.*||' "$header" | grep -oE '\bunfrag_\w+\(' | tr -d '(' | sort -u) \
  <(nm --dynamic --defined-only --format=just-symbols "$library" | sort)
