package main

import (
	"bytes"
	"errors"
	"os"
	"syscall"
)

const systemShell = "/bin/sh"

var errCannotStart = errors.New("cannot start the program")

// program is what to execute. Args begins with its name.
type program struct {
	Path string
	Args []string
}

// start executes p with the given function. As under flock, the shell runs a script that has no #! line.
func (p program) start(execute func(program) error) error {
	err := execute(p)
	if errors.Is(err, syscall.ENOEXEC) && isText(p.Path) {
		return execute(program{systemShell, append([]string{"sh", "--", p.Path}, p.Args[1:]...)})
	}
	return err
}

// isText tells a script from a binary for another machine, as shells do: by a NUL in its first line.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 128)
	n, _ := file.Read(head)
	line, _, _ := bytes.Cut(head[:n], []byte("\n"))
	return bytes.IndexByte(line, 0) < 0
}
