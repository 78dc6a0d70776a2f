# example.sh WAY SOURCE BUILD CMAKE CC: builds and runs examples/topk.c outside the checkout, shared
# and static. WAY is cmake or pkg-config, for an installed copy that was then moved, or embedded.
. "$(dirname "$0")/../expect.sh"
way=$1 source=$2 build=$3 cmake=$4
export CC="$5"

scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1
cp -R "$source/examples" examples || exit 1

runs() {
    expect 0 '^row 0:  1 (0.634)  4 (0.233)  2 (0.086)$' "$@"
    expect 0 '^row 1:  5 (0.574)  0 (0.211)  1 (0.211)$' "$@"
}

install_and_move() {
    expect 0 Installing env DESTDIR="$scratch/stage" "$cmake" --install "$build" --prefix /first
    mv stage/first moved
    expect 0 '^tokstep [0-9]' moved/bin/tokstep --version
    ! grep -r -l -I -F -e "$source/" -e "$build/" moved || fail "those files name the checkout"
    libraries=$scratch/$(dirname "$(find moved -name libtokstep.a)")
}

case $way in
cmake)
    install_and_move
    expect 0 'Generating done' "$cmake" -S examples -B built -DCMAKE_PREFIX_PATH="$scratch/moved"
    expect 0 topk_example "$cmake" --build built
    runs built/topk_example
    expect 0 '^row 0: 1 2 3 4 5 6 7 8 9 0 1 2$' built/sample_example
    expect 0 '^row 1: 1 5 6 8 0 4 5 6 9 0 3 4$' built/sample_example
    rm "$libraries"/libtokstep.so*
    runs built/topk_example_static
    ;;
pkg-config)
    command -v pkg-config >/dev/null || skip "there is no pkg-config"
    install_and_move
    export PKG_CONFIG_PATH="$libraries/pkgconfig"
    "$CC" examples/topk.c $(pkg-config --cflags --libs tokstep) -o shared || fail "linking shared"
    runs env LD_LIBRARY_PATH="$libraries" ./shared
    rm "$libraries"/libtokstep.so*
    "$CC" examples/topk.c $(pkg-config --cflags --libs --static tokstep) -o static ||
        fail "linking static"
    runs ./static
    ;;
embedded)
    cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(engine LANGUAGES C)
add_subdirectory("$source" tokstep)
add_subdirectory(examples)
END
    # Debug and with only the reference, only because that compiles in seconds.
    expect 0 'Generating done' "$cmake" -S . -B built -DCMAKE_BUILD_TYPE=Debug -DTOKSTEP_CUDA=OFF \
        -DTOKSTEP_VULKAN=OFF -DTOKSTEP_SIMD=OFF
    expect 0 topk_example "$cmake" --build built --parallel 2
    runs built/examples/topk_example
    runs built/examples/topk_example_static
    [ ! -e built/tokstep/tokstep ] || fail "an embedded build made the command line too"
    ;;
*) fail "unknown way $way" ;;
esac
