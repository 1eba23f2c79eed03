package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tree is the job, as one of its ancestors sees it: every descendant of this process
// that is in the command's session. The program cannot opt out, since the command waits
// for its status. So if it makes a session of its own, that one counts too.
type tree struct {
	session int
	program int
	others  []proc // children that are no part of the job, nor are their descendants
}

const setChildSubreaper = 36 // PR_SET_CHILD_SUBREAPER

// newTree must be called before the job starts. From then on this process adopts
// orphans, so no descendant gets out of sight.
func newTree() (tree, error) {
	// The /proc of another PID namespace would name the wrong processes.
	self := os.Getpid()
	if link, _ := os.Readlink("/proc/self"); link != strconv.Itoa(self) {
		return tree{}, errors.New("/proc is not mounted for this PID namespace")
	}
	if _, err := os.Stat(fmt.Sprintf("/proc/%d/task/%[1]d/children", self)); err != nil {
		return tree{}, fmt.Errorf("the kernel lacks CONFIG_PROC_CHILDREN: %w", err)
	}
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
		return tree{}, os.NewSyscallError("prctl", errno)
	}
	t := tree{session: sessionOf(self)}
	for _, pid := range childrenOf(self) { // such as the tee in "exec redlock ... > >(tee log)"
		t.others = append(t.others, statOf(pid).proc)
	}
	return t, nil
}

// maxWalks ends the search beside a job that never stops forking.
const maxWalks = 4

// all yields each of the job's processes once. A process that dies during a walk leaves its
// children to an ancestor that has been read already, and the walk misses them. So it walks
// again until that finds no new process.
func (t tree) all(yield func(proc) bool) {
	yielded := map[int]bool{} // has a key for each process that was found, in the job or not
	for walks := range maxWalks {
		known := len(yielded)
		if !t.walk(os.Getpid(), yielded, yield) || walks > 0 && len(yielded) == known {
			return
		}
	}
}

func (t tree) walk(parent int, yielded map[int]bool, yield func(proc) bool) bool {
	// The newest come first, to catch a process that keeps forking and exiting.
	for _, pid := range slices.Backward(childrenOf(parent)) {
		s := statOf(pid)
		ours := s.parent == os.Getpid()
		if reused := s.parent != 0 && s.parent != parent && !ours; reused || slices.Contains(t.others, s.proc) {
			continue
		}
		if !yielded[pid] {
			// A zombie counts until this process has reaped it, since it may have left a child
			// that this walk misses. Another parent might never reap it.
			session := sessionOf(pid)
			yielded[pid] = (session == t.session || session == t.program) && (ours || !s.zombie)
			if yielded[pid] && !yield(s.proc) {
				return false
			}
		}
		// A process that has left the session can have children that have not. The
		// watcher of a nested command is one.
		if !t.walk(pid, yielded, yield) {
			return false
		}
	}
	return true
}

// empty is for a process that has children. If it sees no child at all, it cannot read /proc just now.
func (t tree) empty() bool {
	for range t.all {
		return false
	}
	return len(childrenOf(os.Getpid())) > 0
}

// kill kills the job's processes again and again, since they can fork meanwhile. It
// never returns.
func (t tree) kill() {
	for began := time.Now(); ; time.Sleep(min(time.Since(began)/100, time.Second)) {
		for p := range t.all {
			p.signal(syscall.SIGKILL)
		}
	}
}

// wait returns when the job has no process left. Nothing else may reap meanwhile.
func (t tree) wait() {
	for began := time.Now(); ; {
		switch pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); {
		case errors.Is(err, syscall.ECHILD):
			return
		case pid > 0:
		case t.empty():
			return
		default: // nothing announces a call of setsid, so this has to poll
			time.Sleep(min(time.Millisecond+time.Since(began)/10, 50*time.Millisecond))
		}
	}
}

// reapUntil reaps children until the one with this pid ends or stops.
func reapUntil(pid int) syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		if got, _ := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil); got == pid {
			return status
		}
	}
}

// proc identifies a process even after its pid has been used again.
type proc struct {
	pid     int
	started string
}

func (p proc) signal(sig syscall.Signal) {
	// The handle is a pidfd, so it still means the same process after the comparison.
	handle, _ := os.FindProcess(p.pid) // it never fails on Unix
	if statOf(p.pid).proc == p {
		_ = handle.Signal(sig)
	}
	_ = handle.Release()
}

// stat is a part of /proc/PID/stat. Of a process that is gone, or that the mount
// option hidepid hides, it has only the pid.
type stat struct {
	proc
	parent     int
	zombie     bool
	foreground bool // its group has the terminal
}

func statOf(pid int) stat {
	s := stat{proc: proc{pid: pid}}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields follow the program's name, which is in parentheses and can hold anything.
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	const state, parent, group, terminalGroup, threads, started = 0, 1, 2, 5, 17, 19
	if len(fields) > started {
		s.parent, _ = strconv.Atoi(fields[parent])
		s.started = fields[started]
		s.zombie = fields[state] == "Z" && fields[threads] == "1" // the state is the main thread's alone
		s.foreground = fields[group] == fields[terminalGroup]
	}
	return s
}

func childrenOf(pid int) (children []int) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			children = append(children, child)
		}
	}
	return children
}

// sessionOf returns -1 for a process that is gone.
func sessionOf(pid int) int {
	session, _, _ := syscall.RawSyscall(syscall.SYS_GETSID, uintptr(pid), 0, 0)
	return int(session)
}
