//go:build unix && !linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

// child is the program, and all that it starts within its process group.
type child struct {
	pid      int // also the group's id
	terminal *terminal

	ended   atomic.Bool // the program has ended
	ending  atomic.Bool // the command has got TERM or INT
	hadTerm atomic.Bool // the whole group has had TERM
}

func startChild(p program, env []string, _ time.Time) (*child, error) {
	c := &child{terminal: foregroundTerminal()}
	attr := &syscall.SysProcAttr{Setpgid: true}
	if c.terminal != nil {
		attr.Foreground, attr.Ctty = true, c.terminal.fd
	}

	// The terminal must not stop this process, which could then neither renew the
	// lock nor end the child. The child inherits what is ignored, and not what is
	// caught. So Ctrl-Z does nothing to it, while TTIN and TTOU work as usual.
	signal.Ignore(syscall.SIGTSTP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTTIN, syscall.SIGTTOU)
	var cmd *exec.Cmd
	err := p.start(func(p program) error {
		cmd = p.command(env)
		cmd.SysProcAttr = attr
		return cmd.Start()
	})
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU)
	if err != nil {
		c.terminal.takeBack()
		return nil, err
	}
	c.pid = cmd.Process.Pid
	return c, nil
}

// pass gives a signal to the program, or after its end to the rest of its group.
func (c *child) pass(sig syscall.Signal) {
	if stopsJob(sig) {
		c.ending.Store(true)
	}
	c.signal(sig, c.ended.Load())
}

func (c *child) terminate() { c.signal(syscall.SIGTERM, true) }

func (c *child) signal(sig syscall.Signal, wholeGroup bool) {
	target := c.pid
	if wholeGroup {
		target = -c.pid
		c.hadTerm.CompareAndSwap(false, sig == syscall.SIGTERM)
	}
	_ = syscall.Kill(target, sig)
	if asksToEnd(sig) { // a stopped process would not act on it
		_ = syscall.Kill(target, syscall.SIGCONT)
	}
}

func (c *child) kill() { _ = syscall.Kill(-c.pid, syscall.SIGKILL) }

// wait returns the program's exit status once its whole group has ended. A shell,
// for one, dies of TERM at once while the command that it ran is still winding down.
func (c *child) wait() (int, error) {
	status := exitStatus(c.waitForProgram())
	c.ended.Store(true)
	for !groupEnded(c.pid) {
		if (status != 0 || c.ending.Load()) && !c.hadTerm.Load() {
			c.terminate()
		}
		time.Sleep(10 * time.Millisecond)
	}
	c.terminal.takeBack()
	return status, nil
}

func (c *child) survivors() string { return fmt.Sprint("process group ", c.pid) }

func (c *child) waitForProgram() syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		switch pid, _ := syscall.Wait4(c.pid, &status, syscall.WUNTRACED, nil); {
		case pid != c.pid: // an interrupted call
		case status.Exited() || status.Signaled():
			return status
		case status.StopSignal() == syscall.SIGTSTP:
			// A pager or an editor handles Ctrl-Z itself. The shell would not know
			// that it has stopped, and the terminal would hang.
			_ = syscall.Kill(-c.pid, syscall.SIGCONT)
		}
	}
}

func groupEnded(id int) bool { return errors.Is(syscall.Kill(-id, 0), syscall.ESRCH) }
