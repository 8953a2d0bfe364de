#!/usr/bin/env bash
# Installs the C library and the Python package in each way that the docs give, and tests them from
# outside the checkout. Usage: check_bindings.sh [c] [python]; both by default.
# c needs cbindgen, pkg-config, gcc and g++. python needs python3 with venv, and Debian's clang-19.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
export CARGO_TARGET_DIR=$checkout/target
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
# Each way of installing builds hcq anew, and an optimised build takes minutes.
unoptimised=(--config profile.release.package.hcq.opt-level=0)

# The first example in a page's fenced blocks of a language.
example_in() {
  awk -v fence="\`\`\`$2" '$0 == fence { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/docs/$1"
}

check_c() {
  (cd bindings/c && cbindgen --quiet --config cbindgen.toml src/lib.rs) | diff bindings/c/include/hcq.h -
  bindings/c/install.sh "$outside/prefix" "${unoptimised[@]}"
  export PKG_CONFIG_PATH=$outside/prefix/lib/pkgconfig
  local source=$checkout/bindings/c library=$outside/prefix/lib shared static
  local flags=(-Wall -Wextra -Wpedantic -Werror -g "-fsanitize=address,undefined" -fno-sanitize-recover=all)
  read -ra shared < <(pkg-config --cflags --libs hcq)
  read -ra static < <(pkg-config --cflags --libs --static hcq | sed 's/-lhcq/-l:libhcq.a/')
  (
    cd "$outside"
    gcc -std=c99 "${flags[@]}" "$source/examples/replay.c" "${shared[@]}" -o replay
    gcc -std=c99 "${flags[@]}" "$source/examples/replay.c" "${static[@]}" -o replay-static
    gcc -std=c99 "${flags[@]}" "$source/tests/api.c" "${shared[@]}" -o api
    g++ -std=c++11 "${flags[@]}" "$source/tests/plugin_host.cpp" "-I$outside/prefix/include" -ldl -o plugin_host
    LD_LIBRARY_PATH=$library ./replay "$checkout/kernels/suite.hsaco" sim:0
    HCQ_SIM=chip=gfx1201 ./replay-static "$checkout/kernels/suite.gfx12.hsaco" sim:0
    ./plugin_host "$library/libhcq.so"
    ./plugin_host "$library/libhcq.so" decline
  )
  LD_LIBRARY_PATH=$library "$outside/api"
}

check_python() {
  # PyO3 is built again for each new path of Python, so all ways share one environment.
  local venv=$checkout/target/bindings-venv
  local pip=("$venv/bin/pip" --quiet --disable-pip-version-check)
  python3 -m venv "$venv"
  "${pip[@]}" install -r bindings/python/tests/requirements.txt
  cp -r kernels "$outside"
  mkdir "$outside/models"
  cp -r tests/data/checkpoint-cases/every-dtype "$outside/models/gpt2"
  example_in python.md python >"$outside/example.py"
  echo 'assert x.numpy().tolist() == list(range(1, 65)) and weights' >>"$outside/example.py"

  # The tests run tinygrad's kernels on the interpreter, so this one build is optimised a little.
  (
    cd bindings/python
    "$venv/bin/maturin" build --quiet --locked --release --out "$outside" \
      --config profile.release.package.hcq.opt-level=1
    "$venv/bin/maturin" sdist --out "$outside"
  )
  for source in ./bindings/python "git+file://$checkout#subdirectory=bindings/python" \
    "$outside"/hcq-*.tar.gz "$outside"/hcq-*-abi3-*.whl; do
    echo "== pip install $source"
    MATURIN_PEP517_ARGS=${unoptimised[*]} "${pip[@]}" install --no-cache-dir --force-reinstall --no-deps "$source"
    (cd "$outside" && "$venv/bin/python" example.py)
  done

  LLVM_PATH=$(clang-19 -print-file-name=libLLVM.so.19.1)
  export LLVM_PATH XDG_CACHE_HOME=$outside/cache TRITON_CACHE_DIR=$outside/cache
  cd "$outside"
  # PyO3 adds an __all__ by itself. The one that counts is in __init__.py.
  "$venv/bin/python" -m mypy.stubtest hcq._native --ignore-disjoint-bases --allowlist <(echo hcq._native.__all__)
  for chip in gfx1100 gfx1201; do
    HCQ_SIM=chip=$chip,check-lds "$venv/bin/pytest" -q -p no:cacheprovider "$checkout/bindings/python/tests"
  done
  cd "$checkout"
}

[ $# != 0 ] || set -- c python
for part; do
  "check_$part"
done
