//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/rig"
)

func TestChildGetsArgumentsAndStreams(t *testing.T) {
	f := newFleet(t)
	p := f.start("run job -- printf [%s]", "$(id); a  b", "-ttl", "--", "").exits(0)
	assert.Equal(t, "[$(id); a  b][-ttl][--][]", p.stdout())

	p = f.start("run job -- sh -c", `read line; echo "out $line"; echo "err $line" >&2`)
	p.send("hello\n")
	assert.Equal(t, "out hello\n", p.exits(0).stdout())
	assert.Equal(t, "err hello\n", p.stderr())
}

func TestChildsStatusIsPassedOn(t *testing.T) {
	f := newFleet(t)
	assert.Empty(t, f.start("run job -- sh -c", "exit 3").exits(3).stderr())
	f.start("run -wait 0 job -- sh -c", "kill -KILL $$").exits(128 + 9)
	f.start("run -wait 0 job -- true").exits(0)
}

func TestProgramThatCannotRun(t *testing.T) {
	f := newFleet(t)
	dir := t.TempDir()
	plain, garbage := filepath.Join(dir, "plain"), filepath.Join(dir, "garbage")
	require.NoError(t, os.WriteFile(plain, nil, 0o600))
	require.NoError(t, os.WriteFile(garbage, []byte("\x7fELF\x00\n"), 0o700))

	holder := f.hold("job") // so these do not wait for the lock
	f.start("run job -- redlock-no-such-program").fails(127, "not found")
	f.start("run job --", filepath.Join(dir, "missing")).fails(127, "no such file")
	f.start("run job --", plain).fails(126, "permission denied")
	f.start("run job --", dir).fails(126, "is a directory")
	holder.finish()

	f.start("run job --", garbage).fails(126, "exec format error")
	f.start("run -wait 0 job -- true").exits(0)
}

func TestScriptWithNoInterpreterLine(t *testing.T) {
	f := newFleet(t)
	script := filepath.Join(t.TempDir(), "$(a) script")
	f.command("sh", "-c", `echo 'printf "[%s]" "$0" "$@"; exit 3' >"$0"; chmod +x "$0"`, script).start().exits(0)
	assert.Equal(t, "["+script+"][a b][-c]", f.start("run job --", script, "a b", "-c").exits(3).stdout())
}

func TestProgramThatCannotStartLeavesNoMinimumHold(t *testing.T) {
	f := newFleet(t)
	script := filepath.Join(t.TempDir(), "script")
	f.command("sh", "-c", `echo '#!/no/such/interpreter' >"$0"; chmod +x "$0"`, script).start().exits(0)
	f.start("run -ttl 1h -min-hold 1h job --", script).fails(126, "no such file")
	f.start("run -wait 0 -min-hold 1h job -- sh -c", "exit 126").exits(126)
	f.start("run -wait 0 job -- echo ran").fails(75, "minimum hold")

	f.start("run "+shortTTL+" -permits 1 -min-hold 1h pool --", script).fails(126, "no such file")
	f.start("run -permits 1 pool -- true").exits(0)
}

func TestWait(t *testing.T) {
	f := newFleet(t)
	holder := f.hold("-owner alpha job")
	waiter := f.start("run job -- echo ran")
	f.awaitWaiter()
	assert.Equal(t, `redlock: "job": lock is taken: held by "alpha"`+"\n", f.start("run -wait 0 job -- echo ran").exits(75).stderr())
	f.start("run -wait 0 -prefix other: job -- true").exits(0)

	start := time.Now()
	f.start("run -wait 1200ms job -- echo ran").givesUp(75, "taken")
	assert.GreaterOrEqual(t, time.Since(start), 1200*time.Millisecond)

	waiter.says("waiting")
	assert.Empty(t, waiter.stdout())
	holder.finish()
	assert.Equal(t, "ran\n", waiter.exits(0).stdout())
	assert.Equal(t, `redlock: waiting for "job": held by "alpha"`+"\n", waiter.stderr())
}

func TestConflictExitCode(t *testing.T) {
	f := newFleet(t)
	f.start("run -conflict-exit-code 0 job -- sh -c", "exit 75").exits(75)
	f.start("run -wait 0 -min-hold 1h -conflict-exit-code 0 job -- true").exits(0)
	f.start("run -wait 0 -conflict-exit-code 9 job -- echo ran").fails(9, "taken")
	for _, wait := range []string{"0", "1500ms"} {
		p := f.start("run -conflict-exit-code 0 -wait " + wait + " job -- echo ran").exits(0)
		assert.Empty(t, p.stdout()+p.stderr())
	}

	f.servers[0].Kill()
	f.servers[1].Kill()
	f.start("run -wait 0 -conflict-exit-code 0 other -- echo ran").fails(69, "no quorum")
}

func TestWaitSaysWhatIsInTheWay(t *testing.T) {
	f := newFleet(t)
	f.hold("-read data")
	f.hold("-permits 1 pool")
	f.start("run -owner alpha -min-hold 1h daily -- true").exits(0)
	f.hold("-owner alpha -ttl 1h hung")
	f.start("revoke hung").exits(0)
	f.do("hset", "table", "a", "b")
	waiters := map[string]*process{}
	for flagsAndName, reason := range map[string]string{
		"data":            `waiting for "data": held by readers`,
		"-permits 1 pool": "no permit is free",
		"daily":           `held by "alpha" for a minimum hold, which ends in 59m`,
		"hung":            `revoked from "alpha", and free in 59m`,
		"table":           "its key is no lock",
		"-guard 1h free":  "restart guard",
	} {
		waiters[reason] = f.start("run " + flagsAndName + " -- true")
	}
	for reason, waiter := range waiters {
		waiter.says(reason)
	}
}

func TestHolderIsNamedUnderTheSmallestACL(t *testing.T) {
	f := newFleet(t)
	f.hold("-owner alpha job")
	f.do("acl", "setuser", "default", "-pttl")
	f.start("run -wait 0 job -- echo ran").fails(75, `held by "alpha"`)
}

func TestSignalDuringWait(t *testing.T) {
	f := newFleet(t)
	f.hold("job")
	waiter := f.start("run job -- echo ran")
	f.awaitWaiter()
	waiter.signal(syscall.SIGTERM)
	assert.Empty(t, waiter.exits(128+15).stdout())
}

func TestNoQuorum(t *testing.T) {
	f := newFleet(t)
	f.servers[0].Kill()
	assert.Empty(t, f.start("run -wait 0 job -- true").exits(0).stderr())
	f.servers[1].Kill()
	// This is long enough for go-redis to log its failed dials.
	f.start("run -wait 0 -node-timeout 1s job -- echo ran").fails(69, "no quorum")
	f.start("run -wait 100ms job -- echo ran").fails(69, "no quorum")
	f.start("run -wait 1h job -- echo ran").says("too few nodes answer")
}

func TestRestartsGiveNoSecondHolder(t *testing.T) {
	f := newFleet(t)
	f.hold("-ttl 1h job")
	require.NoError(t, f.servers[0].Restart())
	require.NoError(t, f.servers[1].Restart())
	assert.NotContains(t, f.start("run -ttl 1h -wait 0 job -- echo ran").fails(69, "restart guard").stderr(), "taken")
	f.start("run -ttl 1h -wait 0 -guard off job -- true").exits(0)
}

func TestStrictGuard(t *testing.T) {
	f := newFleet(t)
	f.start("run -guard 1h -wait 0 job -- echo ran").fails(69, "guard")
	f.start("run -guard 1h -wait 1s job -- echo ran").givesUp(69, "guard")
	assert.Contains(t, f.start("check -guard 1h").exits(69).stdout(), "guarded")
	f.start("run -guard 1500ms -ttl 1500ms -node-timeout 1s job -- true").exits(0) // it waits the guard out
}

func TestFence(t *testing.T) {
	f := newFleet(t)
	f.env = []string{"REDLOCK_FENCE=inherited"}
	fence := func(flags string) string {
		return f.start("run "+flags+" job -- sh -c", `printf %s "${REDLOCK_FENCE-unset}"`).exits(0).stdout()
	}
	first, err := strconv.Atoi(fence(""))
	require.NoError(t, err)
	second, err := strconv.Atoi(fence(""))
	require.NoError(t, err)
	assert.Greater(t, second, first)
	assert.Equal(t, "unset", fence("-read"))
	assert.Equal(t, "unset", fence("-permits 1"))
}

func TestFenceThatFailsReleasesTheLock(t *testing.T) {
	f := newFleet(t)
	f.do("acl", "setuser", "default", "resetkeys", "~job", "~job:redlock:queue*")
	f.start("run -ttl 1h job -- echo ran").fails(69, "fence")
	f.do("acl", "setuser", "default", "allkeys")
	f.start("run job -- true").exits(0)
}

func TestMinHold(t *testing.T) {
	f := newFleet(t)
	holder := f.hold("-wait 0 -min-hold 1h job")
	assert.LessOrEqual(t, f.json("inspect -json job", 0)["remaining_ms"], 10_000.0, "the TTL is not raised")
	holder.finish()
	f.start("run -wait 0 -min-hold 1h job -- echo ran").fails(75, "taken")
	assert.InDelta(t, time.Hour.Milliseconds(), f.json("inspect -json job", 0)["remaining_ms"], 60_000)
}

func TestPermits(t *testing.T) {
	f := newFleet(t)
	first := f.hold("-permits 2 pool")
	f.hold("-permits 2 pool")
	f.start("run -wait 0 -permits 2 pool -- echo ran").fails(75, "taken")
	first.finish()
	f.start("run -wait 0 -permits 2 pool -- true").exits(0)
}

func TestRead(t *testing.T) {
	f := newFleet(t)
	first, second := f.hold("-read data"), f.hold("-read data")
	assert.Subset(t, f.json("inspect -json data", 0), map[string]any{"held": true, "readers": true, "owner": ""})
	first.finish()
	f.start("run -wait 0 data -- echo ran").fails(75, "taken")
	second.finish()
	f.hold("-wait 0 data")
	f.start("run -wait 0 -read data -- echo ran").fails(75, "taken")
}

func TestSignalsArePassedOn(t *testing.T) {
	f := newFleet(t)
	for _, sig := range []syscall.Signal{
		syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGALRM,
	} {
		p := f.script("job", fmt.Sprintf("ulimit -c 0; trap 'exit 7' %d; echo ready; while :; do sleep 0.05; done", sig))
		p.signal(sig)
		p.exits(7)
	}
}

func TestSignalReachesAStoppedChild(t *testing.T) {
	f := newFleet(t)
	p := f.script("job", "trap 'exit 7' TERM; (kill -STOP $$; echo ready); read line")
	p.signal(syscall.SIGTERM)
	p.exits(7)
}

func TestNohup(t *testing.T) {
	f := newFleet(t)
	p := f.command("nohup", binary, "run", "job", "--", "sh", "-c", "kill -HUP 0 $PPID; echo survived").start()
	assert.Equal(t, "survived\n", p.exits(0).stdout())
}

func TestLockIsKeptWhileChildWindsDown(t *testing.T) {
	f := newFleet(t)
	holder := f.script("-ttl 2s -node-timeout 1s job",
		"trap 'read line; exit 5' TERM; echo pid=$$ ready; while :; do sleep 0.05; done")
	next := f.start("run job -- sh -c", fmt.Sprintf("! kill -0 %d", holder.pids()[0]))
	holder.signal(syscall.SIGTERM)
	f.start("run -wait 2500ms job -- echo ran").givesUp(75, "taken") // for longer than the TTL
	holder.send("\n")
	holder.exits(5)
	next.exits(0)
}

func TestLockIsKeptUntilTheWholeJobHasEnded(t *testing.T) {
	f := newFleet(t)
	holder := f.script("job", "exec 3<&0; read line <&3 & echo pid=$$ ready")
	shell := holder.pids()[0]
	rig.Eventually(t, "the shell ends", func() bool { return !exists(shell) })
	f.start("run -wait 1s job -- echo ran").givesUp(75, "taken")
	holder.send("\n")
	holder.exits(0)
	f.start("run -wait 0 job -- true").exits(0)
}

// stubborn is a script that ignores TERM, as does the process that it starts.
const stubborn = "trap '' TERM; sleep 60 & echo pid=$$ pid=$! ready; wait"

func TestLossEndsTheJobBeforeTheNextHolderStarts(t *testing.T) {
	f := newFleet(t)
	links, nodes := f.linked()
	holder := f.script(shortTTL+" -nodes "+nodes+" job", stubborn)
	for _, l := range links {
		l.Cut()
	}

	f.takeOver("job")
	for _, pid := range holder.pids() {
		assert.False(t, exists(pid))
	}
	assert.Contains(t, holder.exits(70).stderr(), "lost")
}

func TestLossSendsTermFirst(t *testing.T) {
	f := newFleet(t)
	holder := f.script(shortTTL+" job", "trap 'echo term; exit 0' TERM; sleep 60 & echo ready; wait")
	for _, s := range f.servers {
		s.Kill()
	}
	assert.Contains(t, holder.exits(70).stdout(), "term")
}

func TestLossOfTheKeysEndsTheJob(t *testing.T) {
	f := newFleet(t)
	holder := f.script("-ttl 2s -node-timeout 1s job", stubborn)
	f.do("set", "job", "another")
	holder.exits(70)
	for _, pid := range holder.pids() {
		assert.False(t, exists(pid))
	}
}

func TestGrace(t *testing.T) {
	f := newFleet(t)
	links, nodes := f.linked()
	holder := f.script("-grace 2s -nodes "+nodes+" job",
		"trap 'sleep 2; echo wound down; sleep 60' TERM; echo pid=$$ ready; while :; do sleep 0.05; done")
	for _, l := range links {
		l.Cut()
	}
	f.takeOver("job")
	assert.False(t, exists(holder.pids()[0]))
	assert.Contains(t, holder.exits(70).stdout(), "wound down")
}

func TestRevokedJobHasItsGrace(t *testing.T) {
	f := newFleet(t)
	holder := f.script("-grace 2s -ttl 8s job",
		"trap 'sleep 2; echo wound down; sleep 60' TERM; echo pid=$$ ready; while :; do sleep 0.05; done")
	f.start("revoke job").exits(0)
	f.takeOver("job")
	assert.False(t, exists(holder.pids()[0]))
	assert.Contains(t, holder.exits(70).stdout(), "wound down")
	assert.Contains(t, holder.stderr(), "revoked")
}

func TestGraceRaisesTheTTL(t *testing.T) {
	f := newFleet(t)
	f.hold("-grace 15m job")
	assert.InDelta(t, time.Hour.Milliseconds(), f.json("inspect -json job", 0)["remaining_ms"], 60_000)
}

func TestNodesThatReturnDuringTheGracePutOffKill(t *testing.T) {
	f := newFleet(t)
	holder := f.script("-ttl 6s -grace 1500ms -node-timeout 1s job",
		"trap 'echo term; read line; echo wound down; exit' TERM; echo ready; while :; do sleep 0.05; done")
	for _, s := range f.servers {
		s.Freeze()
	}
	holder.await("term")
	for _, s := range f.servers {
		s.Thaw()
	}
	f.start("run -wait 3s job -- echo ran").givesUp(75, "taken") // for longer than the old validity
	holder.send("\n")
	assert.Contains(t, holder.exits(70).stdout(), "wound down")
	f.start("run -wait 0 job -- true").exits(0)
}

func TestLossThatOnlyTheReleaseFinds(t *testing.T) {
	f := newFleet(t)
	holder := f.hold("-ttl 1h job")
	f.do("set", "job", "another")
	holder.send("\n")
	assert.Contains(t, holder.exits(70).stderr(), "lost")
}

func TestUnconfirmedReleaseKeepsTheChildsStatus(t *testing.T) {
	f := newFleet(t)
	holder := f.hold("-ttl 1m -node-timeout 500ms job")
	f.servers[0].Kill()
	f.servers[1].Kill()
	holder.finish()
	assert.Contains(t, holder.stderr(), "no quorum")
}
