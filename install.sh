#!/bin/sh
# Starts install.py, and first gets a Python if this machine has none: sh install.sh [OPTIONS]
# shellcheck disable=SC2317,SC2329
{ [ -f "$0" ] && [ -f "$(dirname -- "$0")/install.py" ]; } || { echo "error: install.sh needs install.py beside it. Download the whole folder, and run: sh FOLDER/install.sh" >&2; exit 2; } #
# The next command runs the rest of this file, less the carriage returns that git may have added.
eval "$(sed '1,/^eval /d' "$0" | tr -d '\r')"; exit #

here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) previous='' command='' ticker=''
key() { # NAME. A studio's table can say where Pythons come from, and where they are kept.
  value=$(sed -n "/^\[tool.studio-installer\]/,/^\[/s/^ *$1 *= *[\"']\([^\"']*\).*/\1/p" "$here/pyproject.toml" 2>/dev/null)
  case $value in '' | none | /* | *://*) ;; \~/*) value=$HOME${value#?} ;; *) value=$here/$value ;; esac
  printf %s "$value"
}
json=${STUDIO_INSTALL_JSON-} offline=${STUDIO_INSTALL_OFFLINE-} asked=${STUDIO_INSTALL_PYTHON-}
mirror=${STUDIO_INSTALL_PYTHON_MIRROR:-$(key python-mirror)} list=${STUDIO_INSTALL_PYTHON_LIST:-$(key python-list)}
pythons=${STUDIO_INSTALL_PYTHON_DIR:-$(key python-dir)}
: "${mirror:=${UV_PYTHON_INSTALL_MIRROR-}}" "${pythons:=${XDG_DATA_HOME:-$HOME/.local/share}/studio-installer/python}"
index=${STUDIO_INSTALL_INDEX_URL:-${PIP_INDEX_URL-}} links=${STUDIO_INSTALL_FIND_LINKS:-${PIP_FIND_LINKS-}}
for word in "$@"; do
  # What follows `run PROGRAM` is that program's.
  case $previous in -*) ;; *) case $command:$word in *:-*) ;; run:*) break ;; :*) command=$word ;; esac ;; esac
  case $word in --json) json=1 ;; --offline) offline=1 ;; --*=*) previous=${word%%=*} word=${word#*=} ;; esac
  case $previous in
    --python) asked=$word ;; --python-mirror) mirror=$word ;; --python-list) list=$word ;;
    --python-dir) pythons=$word ;; -i | --index-url) index=$word ;; -f | --find-links) links=$word ;;
  esac
  previous=$word
done
[ -f "$here/python/list.json" ] && [ -f "$here/bundle.json" ] && mirror=$here/python list=$here/python/list.json offline=1

is_on() { case $1 in '' | 0 | [Ff]alse | [Nn]o | [Oo]ff) return 1 ;; esac; }
plain() { printf '%s' "$1" | sed 's#://[^/ ]*@#://#g' | tr '\001-\037' ' '; }
escaped() { sed 's/[\\"]/\\&/g'; }
quoted() { plain "$1" | escaped; }
show_progress() { # Runs beside the downloads. Their size is known only by what has reached the disk.
  is_on "$json" && echo '{"v": 1, "event": "stage", "name": "bootstrap", "message": "Fetching Python", "overall": 0.0}'
  seconds=0
  while sleep 1 >/dev/null 2>&1 && [ -d "$work" ]; do
    seconds=$((seconds + 1)) kilobytes=$(du -skc "$work" "$pythons/.temp" 2>/dev/null | sed -n '$s/[^0-9].*//p')
    if is_on "$json"; then
      printf '{"v": 1, "event": "progress", "name": "python", "done": %s, "total": null, "unit": "bytes", "overall": 0.0}\n' "$((${kilobytes:-0} * 1024))"
    elif [ $((seconds % 3)) = 0 ]; then
      echo "  $((${kilobytes:-0} / 1000)) MB on disk after $seconds s" >&2
    fi
  done
}
end_progress() { [ -z "$ticker" ] || { kill -s KILL "$ticker" && wait "$ticker"; } 2>/dev/null; ticker=; }
await() { # Waits for the command that was just put in the background, whose id a cancel needs.
  echo "$!" 2>/dev/null >"$work/pid"
  wait "$!" 2>/dev/null
  set -- $?
  rm -f "$work/pid"
  return "$1"
}
fail() { # EXIT CODE MESSAGE FIX
  end_progress
  is_on "$json" && printf '{"v": 1, "event": "result", "ok": false, "exit": %s, "overall": 0.0, "backend": null, "variant": null, "torch": null, "serves": [], "packages": {}, "skipped": [], "changed": [], "problems": [], "runtime": {}, "log": null, "error": {"code": "%s", "message": "%s", "fix": "%s"}}\n' "$1" "$2" "$(quoted "$3")" "$(quoted "$4")"
  is_on "$json" || printf 'error: %s\n%s\n' "$(plain "$3")" "$4" >&2
  exit "$1"
}
no_python() { fail 3 no-usable-torch "This machine has no Python 3.10 or newer, and $1." "Install one from https://www.python.org/downloads/ or with your package manager, and run this again."; }
no_disk() { fail 6 disk "Could not write or run files in $pythons. $1" "Free some space there, or choose another folder with --python-dir."; }
failed() { # WHAT OUTPUT
  case $2 in *[Nn]o\ space* | *too\ large* | *[Qq]uota* | *[Ww]rit[ei]* | *ermission\ denied* | *failed\ to\ lock*) no_disk "$2" ;; esac
  fail 5 network "Could not get $1. $2" "Check the network and any proxy, and run this again. --index-url and --python-mirror name mirrors."
}
setting() { # NAME. A shipped install.py has them all, and a checkout has them in these files.
  (cd "$here" && cat install.py installer/studio_installer/starter-pins.toml installer/studio_installer/bootstrap/fetching.py constraints/pythons.toml pyproject.toml) 2>/dev/null |
    sed -n "s/^$1 *= *[\"']\([^\"']*\).*/\1/p" | sed -n 1p
}
find_python() {
  for python in "$asked" ${asked:+"$asked/bin/python3"} python3 python python3.13 python3.12 python3.11 python3.10 python3.14 "$pythons"/cpython-3.*.*/bin/python; do
    # Without its developer tools, macOS has a stub that opens a dialog.
    [ "$(command -v "$python")" = /usr/bin/python3 ] && [ "$(uname -s)" = Darwin ] && ! xcode-select -p >/dev/null 2>&1 && continue
    "$python" -I -S -c 'import _ssl, sys, zlib; sys.exit(sys.version_info < (3, 10))' </dev/null >/dev/null 2>&1 && return
  done
  return 1
}
download() { # URL FILE. A later try resumes, and the last starts afresh, for a server without ranges.
  for try in 1 2 3 4; do # curl reads the address from its input, where other users cannot see a password.
    [ "$try" = 4 ] && rm -f "$2"
    if command -v curl >/dev/null; then said=$(printf 'url = "%s"\n' "$(printf %s "$1" | escaped)" | curl -fsSL --netrc-optional --connect-timeout 30 -y 60 -C - -o "$2" -K - 2>&1 & await); else said=$(wget -c -t 1 -O "$2" -- "$1" 2>&1 & await); fi && return
  done
  failed "$1" "$(printf '%s\n' "$said" | grep . | tail -n 1)"
}
has_hash() { [ "$({ sha256sum || shasum -a 256; } 2>/dev/null <"$1" | cut -c 1-64)" = "$2" ]; }
little_endian() { for bits in 0 8 16 24; do printf '%b' "\\0$(printf %o $(($1 >> bits & 255)))"; done; }
get_uv() { # WHEEL SHA256, and the OFFSET LENGTH CRC SIZE of uv in it
  [ $# = 6 ] || no_python "none can be fetched for $(uname -sm)"
  command -v sha256sum >/dev/null || command -v shasum >/dev/null || no_python "no sha256sum to check one with"
  for wheel in "$here/tools/$1" "$links/$1" "${index#file://}/uv/$1" "$work/$1"; do [ -f "$wheel" ] && break; done
  if [ ! -f "$wheel" ]; then
    is_on "$offline" && no_python "none is fetched offline"
    command -v curl >/dev/null || command -v wget >/dev/null || no_python "no curl or wget to fetch one with"
    : "${index:=$(cat "${PIP_CONFIG_FILE:-$HOME/.config/pip/pip.conf}" "$HOME/.pip/pip.conf" /etc/pip.conf 2>/dev/null | tr -d '\r' | sed -n 's/^index[-_]url *[=:] *//p' | sed -n 1p)}"
    : "${index:=$(setting _DEFAULT_INDEX)}"
    download "${index%/}/uv/" "$work/page"
    link=$(tr '<' '\n' <"$work/page" | sed -n "s/.*href=[\"']\([^\"']*$1[^\"'#]*\).*/\1/p" | sed -n '1{s/&amp;/\&/g;p;}')
    origin=$(printf %s "$index" | cut -d / -f 1-3)
    case $link in "$(plain "$origin")"/*) link=${link#"$(plain "$origin")"} ;; esac # The index's password is for its own host alone.
    case $link in '') failed uv "$index does not list $1." ;; *://*) ;; /*) link=$origin$link ;; *) link=${index%/}/uv/$link ;; esac
    download "$(printf '%s\n' "$link" | sed -e :up -e 's#/[^/]*/\.\./#/#' -e 't up')" "$wheel"
  fi
  has_hash "$wheel" "$2" || failed uv "$1 has the wrong hash: a proxy or mirror may hold a bad copy."
  # A zip's member is a gzip stream, but for a header and a trailer.
  said=$({ { printf '\037\213\010\0\0\0\0\0\0\003'; tail -c "+$(($3 + 1))" "$wheel" | head -c "$4"; little_endian "$5"; little_endian "$6"; } | gzip -dc >"$work/uv" && chmod +x "$work/uv"; } 2>&1) || no_disk "$said"
}
fetch_python() { # CACHE
  said=$(UV_NO_CONFIG=1 UV_SYSTEM_CERTS=1 UV_PYTHON_DOWNLOADS=manual UV_CACHE_DIR=$1 "$work/uv" python install --quiet --no-bin --no-registry \
    --install-dir "$pythons" ${list:+--python-downloads-json-url "$list"} -- "$wanted" 2>&1 </dev/null & await)
}
fetch_python_without_locks() { # Some cluster file systems have none, so uv's lock goes among the temporary files.
  locks=$(mktemp -d) && : >"$locks/lock" && ln -sf "$locks/lock" "$pythons/.lock" && fetch_python "$locks"
  fetched=$?
  rm -rf "$locks" "$pythons/.lock"
  return "$fetched"
}
get_python() {
  [ "$mirror" = none ] && no_python "none is fetched under --python-mirror none"
  case $mirror in file:*) ;; '' | *://*) is_on "$offline" && no_python "none is fetched offline" ;; *) mirror=file://$({ cd -- "$mirror" && pwd; } | sed 's/%/%25/g; s/#/%23/g; s/?/%3F/g') ;; esac
  is_on "$json" || echo "No Python 3.10 or newer was found. Fetching one into $pythons ..." >&2
  trap 'end_progress; rm -rf "$work"' EXIT
  trap 'fail 130 interrupted "Interrupted." "Run this again."' INT TERM HUP
  trap '' XFSZ
  said=$(mkdir -p "$pythons" 2>&1 && rm -rf "$work" && mkdir -m 700 "$work" 2>&1) || no_disk "$said"
  show_progress &
  ticker=$!
  [ -n "${PIP_CERT-}" ] && export SSL_CERT_FILE="$PIP_CERT" CURL_CA_BUNDLE="$PIP_CERT"
  [ -n "${PIP_PROXY-}" ] && export https_proxy="$PIP_PROXY" http_proxy="$PIP_PROXY"
  system=$(uname -s)_$(uname -m)$(ldd /bin/sh 2>&1 | grep -q musl && echo _musl)
  # shellcheck disable=SC2046 # Its words are the arguments.
  get_uv $(setting "uv_$system")
  [ -n "$mirror" ] && export UV_PYTHON_INSTALL_MIRROR="$mirror"
  range=$(setting python_for_starters) required=$(setting requires-python)
  case $asked in [12].* | 3.[0-9] | 3.[0-9].*) asked= ;; esac # Too old to run install.py, which sees to it.
  for wanted in ${asked:+"$asked"} ${required:+"$range,$required"} "$range"; do
    fetch_python "$work" && return
    case $said in *'failed to lock'*) fetch_python_without_locks && return ;; esac
    case $said in *'No download found'* | *'not a valid Python download'*) ;; *) failed Python "$said" ;; esac
  done
  no_python "the list of Pythons has none that fits"
}

if ! find_python; then
  work=$pythons/.starter-$$
  # A shell handles no signal while it waits for a command in the foreground.
  trap 'cancelled=1; kill "$getter" $(cat "$work/pid" 2>/dev/null) 2>/dev/null' INT TERM HUP
  (get_python) &
  getter=$! cancelled=''
  wait "$getter" 2>/dev/null
  status=$?
  [ -z "$cancelled" ] || { wait 2>/dev/null; exit 130; }
  [ "$status" = 0 ] || exit "$status"
  trap - INT TERM HUP
  find_python || no_disk "The Python there does not start: delete its folder."
fi
exec "$python" "$here/install.py" "$@"
