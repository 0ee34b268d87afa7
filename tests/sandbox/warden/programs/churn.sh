# Redirections beside children that keep exiting, each of which sends SIGCHLD.
set -e
i=0
while [ $i -lt 500 ]; do
    true &
    : >a
    echo $i | cat >>lines
    i=$((i + 1))
done
wait
wc -l <lines
