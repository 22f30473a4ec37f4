# shellcheck shell=dash disable=SC2154
# With store.dropbox, system_server's DropBox is handed each finished capture.

spawn system_server guest-caller dropbox /tmp
wait_until DropBox grep -q ready /tmp/system_server.log
configure store 'dropbox: true'
start_daemon
spawn audioserver split 900
record "$pid"
wait_until 'DropBox to have the capture' cmp /tmp/profilerd "$CAPTURE"
