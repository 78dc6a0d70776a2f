# exports.sh INCLUDE SHARED STATIC: the shared library exports just what the headers declare, and the
# static one defines no name that could clash with a user's.
. "$(dirname "$0")/../expect.sh"
include=$1 shared=$2 static=$3

command -v nm >/dev/null || skip "there is no nm"
declared=$(sed -n 's/^TKS_API [^(]*\(tks_[a-z0-9_]*\)(.*/\1/p' "$include"/tokstep/*.h | sort)
exported=$(nm -D --defined-only "$shared" | awk '{ print $3 }' | sort)
[ -n "$declared" ] && [ "$declared" = "$exported" ] ||
    fail "declared or exported, but not both:" "$(printf '%s\n' $declared $exported | sort | uniq -u)"

# Names that start with an underscore are the compiler's, and that includes those of C++.
stray=$(nm -g --defined-only "$static" | awk 'NF == 3 && $2 !~ /[VWu]/ && $3 !~ /^(tks)?_/')
[ -z "$stray" ] || fail "the static library defines names without tks_:" "$stray"
