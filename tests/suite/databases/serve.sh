#!/bin/bash
# serve.sh FOLDER SIGNAL COMMAND...: runs a server until standard input closes, as it does however the tests end.
# Then stops the server with SIGNAL and removes its folder.
folder=$1 signal=$2
shift 2
"$@" </dev/null &
server=$!
read -r _
kill -s "$signal" "$server"
wait "$server"
rm -rf "$folder"
