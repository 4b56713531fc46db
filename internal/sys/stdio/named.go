package stdio

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// MaxNamed is how many descriptors one command line can name.
const MaxNamed = 200

// PassNamed prepares the caller's descriptors that these arguments name, as the shell's <(...) names /dev/fd/63.
// It maps each one's number to the descriptor that the command is to get under that number. The command gets
// only pipes: a file is relayed through one, so that it cannot be reopened with more rights.
func (s *Streams) PassNamed(args []string) (pipes map[int]int, err error) {
	numbers := slices.DeleteFunc(namedDescriptors(args), func(fd int) bool { return !procfd.IsInherited(fd) })
	if len(numbers) > MaxNamed {
		return nil, fmt.Errorf("the command line names %d descriptors; the limit is %d", len(numbers), MaxNamed)
	}
	pipes = map[int]int{}
	for _, fd := range numbers {
		if pipe, err := s.pipeFor(fd); err != nil {
			return nil, fmt.Errorf("/dev/fd/%d: %w", fd, err)
		} else if pipe >= 0 {
			pipes[fd] = pipe
		}
	}
	return pipes, nil
}

// namedDescriptors finds the descriptors above 2 whose path is an argument or an option's value. A path
// in the text of a script does not count, since whoever wrote that may not be the caller.
func namedDescriptors(args []string) (numbers []int) {
	for _, arg := range args {
		if !strings.Contains(arg, "/fd/") || strings.ContainsAny(arg, " \t\n\"'`$;&|<>()") {
			continue
		}
		for value := range strings.FieldsFuncSeq(arg, func(r rune) bool { return strings.ContainsRune("=@:,", r) }) {
			if slash := strings.IndexByte(value, '/'); value[0] == '-' && slash > 0 { // as in -f/dev/fd/63
				value = value[slash:]
			}
			for _, dir := range []string{"/dev/fd/", "///dev/fd/", "/proc/self/fd/", "///proc/self/fd/"} { // three slashes follow file:
				if digits, found := strings.CutPrefix(value, dir); found {
					if number, err := strconv.ParseUint(digits, 10, 31); err == nil && number > 2 {
						numbers = append(numbers, int(number))
					}
				}
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// pipeFor returns the pipe that stands for a descriptor, or -1 if that cannot be passed.
func (s *Streams) pipeFor(fd int) (int, error) {
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err := cmp.Or(err, unix.Fstat(fd, &stat), unix.Fstatfs(fd, &filesystem)); err != nil {
		return -1, err
	}
	kind, isDevNull := stat.Mode&unix.S_IFMT, stat.Rdev == unix.Mkdev(1, 3)
	switch {
	case kind != unix.S_IFIFO && kind != unix.S_IFREG && !isDevNull, flags&unix.O_PATH != 0:
		s.events.Emit(event.DescriptorNotPassed{FD: fd})
		return -1, nil
	case filesystem.Type == unix.PIPEFS_MAGIC:
		return fd, nil
	case flags&unix.O_ACCMODE == unix.O_WRONLY:
		return s.relayNamedOutput(fd)
	case kind == unix.S_IFREG: // opening its path would start at the beginning too
		return s.relayNamedInput(fd, io.NewSectionReader(File(fd), 0, math.MaxInt64))
	}
	return s.relayNamedInput(fd, File(fd))
}

func (s *Streams) relayNamedInput(fd int, source io.Reader) (int, error) {
	read, write, err := Pipe()
	if err != nil {
		return -1, err
	}
	s.commandEnds = append(s.commandEnds, read)
	feed(write, source, func(err error) { s.noteError(fmt.Sprintf("read /dev/fd/%d for the command", fd), err) })
	return read, nil
}

func (s *Streams) relayNamedOutput(fd int) (int, error) {
	read, write, err := s.outputPipe()
	if err != nil {
		return -1, err
	}
	_ = unix.SetNonblock(read, true)
	out := &Output{FD: read, To: File(fd)}
	stop, err := PumpInBackground([]*Output{out}, nil)
	s.finishers = append(s.finishers, func() {
		stop()
		out.close()
		s.noteError(fmt.Sprintf("write /dev/fd/%d for the command", fd), out.Err)
	})
	return write, err
}
