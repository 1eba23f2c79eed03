package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/rig"
)

// steps is a script that ignores TERM, with a step in its own process group, an orphan, a step in
// another session, and one under timeout, which makes another group.
const steps = `trap '' TERM HUP
	sleep 60 & echo pid=$$ pid=$!
	(sleep 60 & echo pid=$!)
	echo "$(setsid -f sh -c 'echo pid=$$; exec sleep 60 >&-')"
	timeout 60 sh -c "trap '' TERM HUP; echo pid=\$\$ ready; exec sleep 60"; true`

func runs(pid int) bool { return !statOf(pid).zombie && exists(pid) }

func stopped(pid int) bool {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Contains(string(text), ") T ")
}

func (p *process) assertJobIsGone() {
	p.t.Helper()
	for _, pid := range p.pids() {
		assert.False(p.t, runs(pid), "process %d of the job", pid)
	}
}

// helper returns the pid of the command's child with this name.
func (p *process) helper(name string) int {
	children := childrenOf(p.cmd.Process.Pid)
	i := slices.IndexFunc(children, func(pid int) bool {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return strings.Contains(string(line), name)
	})
	require.NotEqual(p.t, -1, i)
	return children[i]
}

func TestJobIsGoneBeforeTheNextHolderStarts(t *testing.T) {
	t.Parallel()
	type target func(*process) int
	command := func(p *process) int { return p.cmd.Process.Pid }
	group := func(p *process) int { return -p.cmd.Process.Pid }
	watcher := func(p *process) int { return p.helper(watcherName) }
	for name, c := range map[string]struct {
		target target
		signal syscall.Signal
		status int
	}{
		"the command is killed":  {command, syscall.SIGKILL, -1},
		"the command aborts":     {command, syscall.SIGABRT, 2},
		"the command is stopped": {command, syscall.SIGSTOP, 70},
		"its group is killed":    {group, syscall.SIGKILL, -1},
		"its group is stopped":   {group, syscall.SIGSTOP, 70},
		"the watcher is killed":  {watcher, syscall.SIGKILL, 70},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			holder := f.script(shortTTL+" job", steps)
			require.NoError(t, syscall.Kill(c.target(holder), c.signal))
			next := f.takeOver("job")
			holder.assertJobIsGone()

			_ = syscall.Kill(group(holder), syscall.SIGCONT)
			holder.exits(c.status)
			assert.NoError(t, next.Unlock(t.Context()), "it still has its lock")
		})
	}
}

func TestJobThatStopsItsGroupAtOnce(t *testing.T) {
	f := newFleet(t)
	holder := f.script(shortTTL+" job", "echo pid=$$ ready; kill -STOP 0; echo resumed")
	f.takeOver("job")
	holder.assertJobIsGone()
}

func TestKilledCommandEndsTheJobAtOnce(t *testing.T) {
	f := newFleet(t)
	holder := f.script("-ttl 1h job", steps)
	processes := append(holder.pids(), holder.helper(watcherName), holder.helper(witnessName))
	require.NoError(t, syscall.Kill(-holder.cmd.Process.Pid, syscall.SIGSTOP)) // as after Ctrl-Z
	holder.signal(syscall.SIGKILL)
	rig.Eventually(t, "the job and the helpers end", func() bool { return !slices.ContainsFunc(processes, runs) })
}

func TestProgramDiesEvenWithTheCommandAndTheWatcher(t *testing.T) {
	f := newFleet(t)
	holder := f.script("job", "trap '' HUP; echo pid=$$ ready; read line")
	holder.signal(syscall.SIGSTOP)
	require.NoError(t, syscall.Kill(holder.helper(watcherName), syscall.SIGKILL))
	rig.Eventually(t, "the program ends", func() bool { return !runs(holder.pids()[0]) })
}

func TestStoppedWatcherIsContinued(t *testing.T) {
	f := newFleet(t)
	holder := f.hold("job")
	require.NoError(t, syscall.Kill(holder.helper(watcherName), syscall.SIGSTOP))
	holder.finish()
}

func TestWatcherDoesNotLookLikeTheCommandOrTheProgram(t *testing.T) {
	f := newFleet(t)
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", f.hold("job").helper(watcherName)))
	require.NoError(t, err)
	assert.Regexp(t, `^lock-watcher\x00\d+\x00$`, string(line))
}

func TestJobThatForksWhileItIsKilled(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"new steps": `i=0; while [ $((i+=1)) -lt 500 ]; do sleep 60 & [ $i = 20 ] && echo ready; done; wait`,
		"new pids": `hop() { [ $1 = 20 ] && echo ready; if [ $1 = 900 ]; then sleep 60; else hop $(($1+1)) & fi; }
			for i in 1 2 3 4 5 6 7 8; do hop 0; done`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			holder := f.script("-ttl 1h job", "trap '' HUP; "+script)
			watcher, witness := holder.helper(watcherName), holder.helper(witnessName)
			holder.signal(syscall.SIGKILL)
			rig.Eventually(t, "the watcher ends", func() bool { return !runs(watcher) })
			rig.Eventually(t, "the witness ends", func() bool { return !runs(witness) })
			assert.Empty(t, holder.exits(-1).session())
		})
	}
}

func TestTermReachesAStepUnderTimeout(t *testing.T) {
	f := newFleet(t)
	f.env = []string{`STEP=trap 'trap "" TERM; echo term; read line; exit' TERM; echo pid=$$ ready; while :; do sleep 0.05; done`}
	holder := f.script("job", `timeout 60 sh -c "$STEP"; true`)
	holder.signal(syscall.SIGTERM)
	holder.await("term")
	f.start("run -wait 500ms job -- echo ran").fails(75, "taken")
	holder.send("\n")
	holder.exits(128 + 15).assertJobIsGone()
	f.start("run -wait 0 job -- true").exits(0)
}

func TestNestedCommandsThatLoseBothLocks(t *testing.T) {
	f := newFleet(t)
	links, nodes := f.linked()
	flags := shortTTL + " -nodes " + nodes
	holder := f.script(flags+" a -- "+binary+" run "+flags+" b", steps)
	for _, l := range links {
		l.Cut()
	}
	f.takeOver("a")
	holder.assertJobIsGone()
	holder.exits(70)
}

func TestOuterCommandEndsTheJobOfAnInnerOneThatCannot(t *testing.T) {
	f := newFleet(t)
	holder := f.script(shortTTL+" a -- "+binary+" run -ttl 1h b", "echo watcher=$PPID; "+steps)
	var inner int
	_, err := fmt.Sscanf(holder.stdout(), "watcher=%d", &inner)
	require.NoError(t, err)
	defer statOf(inner).signal(syscall.SIGKILL)
	holder.signal(syscall.SIGSTOP)
	require.NoError(t, syscall.Kill(-holder.cmd.Process.Pid, syscall.SIGSTOP)) // so nobody continues the inner watcher
	rig.Eventually(t, "the inner command stops", func() bool { return stopped(statOf(inner).parent) })
	require.NoError(t, syscall.Kill(inner, syscall.SIGSTOP))
	f.takeOver("a")
	holder.assertJobIsGone()
}

func TestProgramItselfCannotOptOut(t *testing.T) {
	f := newFleet(t)
	holder := f.script(shortTTL+" job", `exec setsid sh -c 'sleep 60 & echo pid=$$ pid=$! ready; wait'`)
	holder.signal(syscall.SIGTERM)
	holder.exits(128 + 15).assertJobIsGone()
}

func TestChildrenThatTheCommandInheritsAreNoPartOfTheJob(t *testing.T) {
	f := newFleet(t)
	p := f.command("sh", "-c", `sleep 60 & echo pid=$!; exec "$0" run job -- sh -c 'echo ready; read line'`, binary).start()
	p.await("ready")
	defer statOf(p.pids()[0]).signal(syscall.SIGKILL)
	p.signal(syscall.SIGTERM)
	p.exits(128 + 15)
	assert.True(t, runs(p.pids()[0]))
}

func TestOrphansAreReaped(t *testing.T) {
	f := newFleet(t)
	p := f.script("job", "(sleep 60 & echo pid=$!); echo ready; read line")
	orphan := p.pids()[0]
	assert.Equal(t, p.helper(watcherName), statOf(orphan).parent)
	require.NoError(t, syscall.Kill(orphan, syscall.SIGKILL))
	rig.Eventually(t, "it is reaped", func() bool { return !exists(orphan) })
	p.finish()
}

func TestProgramHasTheCallersFilesAndNoOthers(t *testing.T) {
	f := newFleet(t)
	list := func(before string) string {
		return f.command("sh", "-c", before+` sh -c 'ls /proc/$$/fd; echo three >&3' 3>&1 5</dev/null`, binary).start().exits(0).stdout()
	}
	assert.Equal(t, list(""), list(`"$0" run job --`))
}

func TestExecutableThatIsRemovedDuringTheWait(t *testing.T) {
	f := newFleet(t)
	path := filepath.Join(t.TempDir(), "redlock")
	f.command("cp", binary, path).start().exits(0)
	holder := f.hold("job")
	waiter := f.command(path, "run", "job", "--", "true").start()
	f.awaitWaiter()
	require.NoError(t, os.Remove(path))
	holder.finish()
	waiter.exits(0)
}

func TestReusedPidGetsNoSignal(t *testing.T) {
	f := fleet{t: t}
	p := f.command("sleep", "60").start()
	current := statOf(p.cmd.Process.Pid).proc
	proc{current.pid, "1"}.signal(syscall.SIGKILL)
	current.signal(syscall.SIGTERM)
	assert.Equal(t, syscall.SIGTERM, p.exits(-1).cmd.ProcessState.Sys().(syscall.WaitStatus).Signal())
}

func TestJobThatCannotBeEnded(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can start a process of another user")
	}
	f := newFleet(t)
	// Without CAP_KILL, the command is to the step what an ordinary user is to sudo.
	p := f.command("setpriv", append(strings.Fields("--bounding-set -kill "+binary+" run "+shortTTL+" job -- setpriv --reuid 65534 sh -c"),
		"echo pid=$$ ready; exec sleep 60")...).start()
	p.await("ready")
	defer statOf(p.pids()[0]).signal(syscall.SIGKILL)
	f.do("set", "job", "another")
	assert.Contains(t, p.exits(70).stderr(), fmt.Sprintf("could not be ended, and may run beside the next holder: processes %v", p.pids()))
}

// session returns the live processes in the session that p leads.
func (p *process) session() (members []proc) {
	entries, err := os.ReadDir("/proc")
	require.NoError(p.t, err)
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscan(entry.Name(), &pid); err == nil && sessionOf(pid) == p.cmd.Process.Pid && runs(pid) {
			members = append(members, statOf(pid).proc)
		}
	}
	return members
}
