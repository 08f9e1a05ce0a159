#!/bin/bash
# Usage: job KIND SECONDS HOST HOST. Each run leaves sleepers of its own, and checks that they live as long as it does.
kind=$1 seconds=$2 first=$3 second=$4
[ "${_CONDOR_PROCNO:-0}" = 0 ] || exec sleep 1
[ "$kind" != plain ] || exec sleep "$seconds"

# The home folders are shared, so a lock tells without another login that the sleeper lives.
new_sleeper() {
    tag=9${EPOCHREALTIME/./}$((RANDOM % 10))
    lock=$PWD/lock.$tag
    hold="echo $tag \$\$ $kind \$SSH_CONNECTION \$CONDOR_TETHER_RUN >>$PWD/sessions; exec 9>$lock; flock 9;"
    [ "$kind" != stubborn ] || hold+=' trap "" TERM;'
    detach="$hold setsid env -i sleep $tag </dev/null >/dev/null 2>&1 &"
}
new_sleeper
host=$first
jump=$second.pool.test # ssh refuses a jump host that has its target's name
share=(-o ControlMaster=auto -o ControlPersist=2 -o "ControlPath=$PWD/master-%l-%h")
# Usage: way_in WHAT HOST. Names a socket on that host through which the job's owner may log in too.
way_in() { way=$PWD/way.$1.${2%%.*}.$tag; }
forward() { ssh -fN -o ExitOnForwardFailure=yes "$@"; }
case $kind in
    proxy) ssh -o "ProxyCommand socat - TCP:%h:%p" "$first" "$detach" ;;
    jump) ssh -J "$jump" "$first" "$detach" ;;
    jump-by-head) ssh -J head "$first" "$detach" ;;
    jump-master)
        way_in master "$HOSTNAME" && ssh -MNf -S "$way" -J "$jump" "$first" && ssh -S "$way" "$first" "$detach"
        ;;
    remote-tunnel) way_in tunnel head && forward -R "$way:$first:22" head && ssh "$first" "$detach" ;;
    local-tunnel)
        way_in tunnel "$HOSTNAME" && forward -L "$way:$first:22" "$second" &&
            ssh -o "ProxyCommand socat - UNIX:$way" "$first" "$detach"
        ;;
    # Over its owner's master, it also keeps its session open.
    array)
        ssh -n -S "$PWD/owners-%l-%h" "$first" "$detach : >$lock.held; exec sleep $tag 9>&-" &
        while [ ! -e "$lock.held" ] && kill -0 $!; do sleep 0.1; done
        [ -e "$lock.held" ]
        ;;
    hop) host=$second && ssh "$first" "ssh $second '$detach'" ;;
    attached) ssh -f "$first" "$hold : >$lock.held; exec sleep $tag" && until [ -e "$lock.held" ]; do sleep 0.1; done ;;
    # A master dies with the job that has opened it, also on stock HTCondor, and cuts the others off.
    shared) ssh "${share[@]}" "$first" "$detach" || { new_sleeper && ssh "$first" "$detach"; } ;;
    *) ssh "$first" "$detach" ;;
esac || { sleep 3; exit 3; }
echo "$tag" >>launched
[ -z "$way" ] || sleep 2 # time for its owner to come
sleep "$seconds"
# A run that is itself being ended does not get past the sleep, even if that is killed before the script.
! flock -n "$lock" true || { sleep 3 && echo "$tag $kind $host" >>ended-early; }
rm -f "$lock" "$lock.held" "$way"
[ "$kind" != removed ] || sleep 600
