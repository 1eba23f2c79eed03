package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/rig"
)

func (p *process) signalGroup(sig syscall.Signal) {
	require.NoError(p.t, syscall.Kill(-p.cmd.Process.Pid, sig))
}

// family returns p and its descendants, parents first.
func (p *process) family() []proc {
	root := statOf(p.cmd.Process.Pid).proc
	return slices.AppendSeq([]proc{root}, tree{root: root}.all)
}

// signalUnit signals every process, as systemd does.
func (p *process) signalUnit(sig syscall.Signal) {
	for _, member := range p.family() {
		member.signal(sig)
	}
}

// counter is a script that prints "got" for each TERM, INT or USR1, and ends at USR2.
const counter = `trap 'echo got' TERM INT USR1; trap 'done=1' USR2; echo pid=$$ ready; until [ $done ]; do sleep 0.02; done; exit 0`

// getsOnce checks that send gives the counter one signal, and then ends the counter.
func (p *process) getsOnce(send func()) {
	p.t.Helper()
	command := commandOf(p.pids()[0])
	send()
	p.await("got")
	require.NoError(p.t, syscall.Kill(command, syscall.SIGUSR2)) // it is passed on after any repeat
	rig.Eventually(p.t, "the command ends", func() bool { return !runs(command) })
	assert.Equal(p.t, 1, strings.Count(p.stdout(), "got"))
}

func TestSignalToTheGroupArrivesOnce(t *testing.T) {
	f := newFleet(t)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1} {
		p := f.script("job", counter)
		p.getsOnce(func() { p.signalGroup(sig) })
	}
}

func TestSignalToTheGroupReachesAStepOutsideIt(t *testing.T) {
	f := newFleet(t)
	p := f.script("job", "timeout 60 sh -c 'echo pid=$$ ready; exec sleep 60'; true")
	require.NoError(t, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGTERM))
	p.exits(128 + 15).assertJobIsGone()
}

func TestSignalThroughNestedCommandsArrivesOnce(t *testing.T) {
	f := newFleet(t)
	p := f.script("a -- "+binary+" run b", counter)
	p.getsOnce(func() { p.signal(syscall.SIGUSR1) })
}

func TestSignalIsPassedOnWithoutTheWitness(t *testing.T) {
	f := newFleet(t)
	p := f.script("job", counter)
	require.NoError(t, syscall.Kill(p.helper(witnessName), syscall.SIGKILL))
	p.signal(syscall.SIGTERM)
	p.await("got")
}

func TestSignalGoesToTheProgramAlone(t *testing.T) {
	f := newFleet(t)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1} {
		p := f.script("job", `exec 3<&0; sh -c 'read line; echo worker finished' <&3 &
			trap 'echo got' TERM HUP USR1; trap 'echo next' WINCH; echo ready; until wait; do :; done`)
		p.signal(sig)
		p.await("got")
		p.signal(syscall.SIGWINCH) // once this has arrived, so has the first wherever it goes
		p.await("next")
		p.finish()
		assert.Contains(t, p.stdout(), "worker finished")
	}
}

func TestSignalToEveryProcessOfTheExecutableArrivesOnce(t *testing.T) {
	f := newFleet(t)
	p := f.script("job", counter)
	p.getsOnce(func() {
		for _, member := range p.family() {
			if path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", member.pid)); path == binary {
				member.signal(syscall.SIGTERM)
			}
		}
	})
}

func TestSignalToAUnitArrivesOnce(t *testing.T) {
	f := newFleet(t)
	for _, program := range []string{"sh", "setsid sh"} {
		p := f.start("run job -- "+program+" -c", counter)
		p.await("ready")
		p.getsOnce(func() { p.signalUnit(syscall.SIGTERM) })
	}
}

func TestSignalToTheGroupReachesAProgramOutsideIt(t *testing.T) {
	f := newFleet(t)
	p := f.start("run job -- setsid sh -c", counter)
	p.await("ready")
	p.getsOnce(func() { p.signalGroup(syscall.SIGTERM) })
}

// The program dies of the TERM that its step gets too, and so leaves that step behind.
func TestStepThatHasHadTermGetsNoSecond(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		step   string
		send   func(fleet, *process)
		status int
	}{
		"the group": {"sh", func(_ fleet, p *process) { p.signalGroup(syscall.SIGTERM) }, 128 + 15},
		"the unit":  {"setsid sh", func(_ fleet, p *process) { p.signalUnit(syscall.SIGTERM) }, 128 + 15},
		"a loss":    {"sh", func(f fleet, _ *process) { f.start("revoke job").exits(0) }, 70},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			// It cleans up for longer than the watcher lets things settle.
			f.env = []string{`STEP=trap 'echo got; sleep 1 && echo cleaned up; done=1' TERM; echo ready; until [ $done ]; do sleep 0.02; done`}
			p := f.script("-ttl 6s job", c.step+` -c "$STEP"; true`)
			c.send(f, p)
			assert.Equal(t, "ready\ngot\ncleaned up\n", p.exits(c.status).stdout())
		})
	}
}

func TestSignalGoesToTheRestOfTheJobAfterTheProgram(t *testing.T) {
	f := newFleet(t)
	p := f.script("job", "sleep 60 & echo pid=$$; "+daemon)
	shell, daemon := p.pids()[0], statOf(p.pids()[1]).proc
	defer daemon.signal(syscall.SIGKILL)
	rig.Eventually(t, "the program ends", func() bool { return !exists(shell) })
	p.signal(syscall.SIGHUP)
	p.exits(0)
	assert.True(t, runs(daemon.pid))
}
