# headers.sh INCLUDE COMPILER LANGUAGE STANDARD: each public header compiles alone and twice over,
# has no struct with implicit padding, and includes nothing of a vendor's.
. "$(dirname "$0")/../expect.sh"
include=$1 compiler=$2 language=$3 standard=$4

command -v "$compiler" >/dev/null || skip "there is no $compiler"
for path in "$include"/tokstep/*.h; do
    header=tokstep/${path##*/}
    printf '#include <%s>\n#include <%s>\nextern tks_status status;\n' "$header" "$header" |
        "$compiler" -x "$language" -std="$standard" -I "$include" -fsyntax-only \
            -Wall -Wextra -Wpedantic -Wpadded -Werror - || fail "$header as $standard"
    [ "$header" = tokstep/tokstep.h ] || expect 0 "<$header>" cat "$include/tokstep/tokstep.h"
done
others=$(grep -h '^#include' "$include"/tokstep/*.h | grep -v -e '<tokstep/' -e '<std[a-z]*\.h>')
[ -z "$others" ] || fail "a public header includes more than the C library" "$others"
