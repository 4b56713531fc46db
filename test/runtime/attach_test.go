package runtime_test

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func listen(t *testing.T, path string) *net.UnixListener {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	testbed.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	testbed.Must(t, listener.SetDeadline(time.Now().Add(testbed.Patience)))
	return listener
}

// receive accepts one connection, and returns the message and the descriptor that it carries.
func receive(t *testing.T, listener *net.UnixListener) ([]byte, *os.File) {
	t.Helper()
	conn, err := listener.AcceptUnix()
	testbed.Must(t, err)
	defer func() { _ = conn.Close() }()
	message, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	size, controlSize, _, _, err := conn.ReadMsgUnix(message, control)
	testbed.Must(t, err)
	headers, err := unix.ParseSocketControlMessage(control[:controlSize])
	testbed.Must(t, err)
	fds, err := unix.ParseUnixRights(&headers[0])
	testbed.Must(t, err)
	file := os.NewFile(uintptr(fds[0]), "received")
	t.Cleanup(func() { _ = file.Close() })
	return message[:size], file
}

func TestConsoleSocket(t *testing.T) {
	b := newBundle(t, "echo $(tty) $(stty size); sleep 1000")
	b.create("--console-socket", "console").fails("cannot use console socket")
	b.Process.Terminal, b.Process.ConsoleSize = true, &specs.Box{Height: 10, Width: 110}
	b.create().fails("without setting console socket")

	listener := listen(t, b.dir+"/console")
	firstLine := func() string {
		_, master := receive(t, listener)
		line, _ := bufio.NewReader(master).ReadString('\n')
		return line
	}
	b.create("--console-socket", "console").ok()
	b.lockrun("start", b.id).ok()
	equal(t, "the container's terminal", firstLine(), "/dev/pts/0 10 110\r\n")
	b.detached("exec", "--detach", "--tty", "--console-socket", "console", b.id, "tty").ok()
	equal(t, "exec's terminal", firstLine(), "/dev/pts/1\r\n")
}

func TestForegroundTerminal(t *testing.T) {
	b := newBundle(t, `stty size; read line; echo "got $line"; exit 5`)
	b.Process.Terminal = true
	term := testbed.NewTerminal(t)
	before := term.Modes()
	run := term.Start(b.command("run", b.id))
	term.Expect("24 80")
	term.Type("keys\r")
	term.Expect("got keys")
	outcome{run.Wait(), t}.exits(5)
	equal(t, "the terminal's modes", term.Modes(), before)
}

func TestHangUpEndsAReadOnTheTerminal(t *testing.T) {
	b := newBundle(t, "trap '' HUP; echo ready; read line; exit 7")
	b.Process.Terminal = true
	term := testbed.NewTerminal(t)
	run := term.Start(b.command("run", b.id))
	term.Expect("ready")
	term.HangUp()
	outcome{run.Wait(), t}.exits(7)
}

// conmon takes a pid file as proof that the program started.
func TestFailureLeavesNoPidFile(t *testing.T) {
	b := newBundle(t, idle).up()
	testbed.WriteFile(t, b.rootfs+"/script", "#!/missing\n", 0o755)
	testbed.WriteFile(t, b.rootfs+"/junk", "junk", 0o755)
	failsWithout := func(b *bundle, words string, verb string, operands ...string) {
		t.Helper()
		b.detached(append([]string{verb, "--detach", "--pid-file", "pid", b.id}, operands...)...).fails(words)
		equal(t, "a pid file after "+words, exists(b.dir+"/pid"), false)
	}
	failsWithout(b, "no such file or directory", "exec", "/script")
	failsWithout(b, "exec format error", "exec", "/junk")
	failsWithout(b, "executable file not found", "exec", "missing")

	b = newBundle(t, idle)
	b.addHook("poststart", "test -s pid && exit 9", nil)
	failsWithout(b, "exit status 9", "run")
	b.Process.Args = []string{"/script"}
	testbed.WriteFile(t, b.rootfs+"/script", "#!/missing\n", 0o755)
	failsWithout(b, "no such file or directory", "run")
}

// Podman parses the whole log of an exec as one object, and picks 127 or 126 by its words.
func TestFailedExecLogsOneJSONObject(t *testing.T) {
	b := newBundle(t, idle).up()
	testbed.WriteFile(t, b.rootfs+"/script", "#!/missing\n", 0o755)
	b.globals = []string{"--log", "log.json", "--log-format", "json"}
	for program, words := range map[string]string{
		"missing": "executable file not found in", "/script": "no such file or directory", "/etc": "permission denied",
	} {
		log := testbed.WriteFile(t, b.dir+"/log.json", "", 0o644)
		b.lockrun("exec", "--detach", b.id, program).exits(255)
		var entry struct{ Msg string }
		testbed.Must(t, json.Unmarshal([]byte(testbed.ReadFile(t, log)), &entry))
		equal(t, entry.Msg+" has "+words, strings.Contains(entry.Msg, words), true)
	}
}

func TestAnotherUserCanReopenItsOutputFile(t *testing.T) {
	needRoot(t)
	const script = "echo out >>/dev/stdout && echo err >>/dev/stderr"
	for _, test := range []struct {
		mapped     bool
		uid, owner uint32
	}{{false, 0, 0}, {false, 1234, 1234}, {true, 0, 100000}, {true, 1234, 101234}} {
		b := newBundle(t, script)
		if b.Process.User.UID = test.uid; test.mapped {
			b.mapUsers()
		}
		check := func(args ...string) {
			t.Helper()
			equal(t, "output", b.detached(args...).ok().Stderr, "out\nerr\n")
			equal(t, "the file's owner", ownerOf(t, b.dir+"/output"), test.owner)
			testbed.Must(t, os.Remove(b.dir+"/output"))
		}
		check("run", b.id)
		b.script(idle).up()
		testbed.Must(t, os.Remove(b.dir+"/output"))
		check("exec", b.id, "sh", "-c", script)
	}
}

func TestInputsAndDevicesKeepTheirOwner(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "! echo changed >/dev/stdin")
	b.Process.User.UID = 1234
	input, device := testbed.WriteFile(t, b.dir+"/input", "kept", 0o644), b.dir+"/zero"
	testbed.Must(t, unix.Mknod(device, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 5))))
	output, err := os.OpenFile(device, os.O_WRONLY, 0)
	if err != nil {
		t.Skipf("the temporary directory allows no devices: %v", err)
	}
	defer output.Close()
	cmd := b.command("run", b.id)
	cmd.Stdin, cmd.Stdout = passing(t, input), output
	finish(t, cmd).ok().says("Permission denied")
	equal(t, "owners", []uint32{ownerOf(t, input), ownerOf(t, device)}, []uint32{0, 0})
}

func TestPrivateLogKeepsItsOwner(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "echo appended; ! chmod 666 /dev/stdout")
	b.mapUsers()
	path := testbed.WriteFile(t, b.dir+"/log", "earlier\n", 0o600)
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	testbed.Must(t, err)
	defer log.Close()
	cmd := b.command("run", b.id)
	cmd.Stdout = log
	finish(t, cmd).ok()
	equal(t, "the log", testbed.ReadFile(t, path), "earlier\nappended\n")
	equal(t, "its owner", ownerOf(t, path), 0)
}

func ownerOf(t *testing.T, path string) uint32 {
	var stat unix.Stat_t
	testbed.Must(t, unix.Stat(path, &stat))
	return stat.Uid
}

func TestPidfdSocket(t *testing.T) {
	b := newBundle(t, idle)
	listener := listen(t, b.dir+"/pidfd")
	b.create("--pidfd-socket", "pidfd").ok()
	_, pidfd := receive(t, listener)
	b.lockrun("start", b.id).ok()
	b.awaitOutput("ready")
	testbed.Must(t, unix.PidfdSendSignal(int(pidfd.Fd()), unix.SIGTERM, nil, 0))
	b.awaitStop()
}

// passing returns a file for a command's ExtraFiles.
func passing(t *testing.T, path string) *os.File {
	file, err := os.Open(path)
	testbed.Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestPreserveFDs(t *testing.T) {
	b := newBundle(t, "cat <&3")
	b.run("--preserve-fds", "1").fails("preserved-fd 3")
	path := testbed.WriteFile(t, b.dir+"/passed", "passed", 0o644)
	cmd := b.command("run", "--preserve-fds", "1", b.id)
	cmd.ExtraFiles = []*os.File{passing(t, path)}
	finish(t, cmd).prints("passed")

	cmd = b.script(idle).up().command("exec", "--preserve-fds", "1", b.id, "sh", "-c", "cat <&3")
	cmd.ExtraFiles = []*os.File{passing(t, path)}
	finish(t, cmd).prints("passed")
}

func TestSocketActivation(t *testing.T) {
	b := newBundle(t, "echo $LISTEN_PID $LISTEN_FDS $LISTEN_FDNAMES; cat <&3; cat <&4")
	b.env = []string{"LISTEN_FDS=1", "LISTEN_FDNAMES=web"}
	cmd := b.command("run", "--preserve-fds", "1", b.id)
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `LISTEN_PID=$$ exec "$@"`, "sh"}, cmd.Args...)
	for _, name := range []string{"activated", "preserved"} {
		cmd.ExtraFiles = append(cmd.ExtraFiles, passing(t, testbed.WriteFile(t, b.dir+"/"+name, name+"\n", 0o644)))
	}
	finish(t, cmd).prints("1 1 web activated preserved")
	b.script("echo ${LISTEN_FDS-unset}").run().prints("unset") // LISTEN_PID names another process
}

func TestNotifySocket(t *testing.T) {
	b := newBundle(t, "probe unix $NOTIFY_SOCKET MAINPID=1; probe unix $NOTIFY_SOCKET READY=1; sleep 1000").withProbe()
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: b.dir + "/notify"})
	testbed.Must(t, err)
	t.Cleanup(func() { _ = manager.Close() })
	testbed.Must(t, manager.SetDeadline(time.Now().Add(testbed.Patience)))
	b.env = []string{"NOTIFY_SOCKET=" + b.dir + "/notify"}
	b.create().ok()
	start := testbed.Start(t, b.command("start", b.id))
	message := make([]byte, 100)
	size, err := manager.Read(message)
	testbed.Must(t, err)
	go func() { _, _ = io.Copy(io.Discard, manager) }() // takes the barrier
	outcome{start.Wait(), t}.ok()
	equal(t, "the first message", strings.Fields(string(message[:size])), []string{"READY=1", "MAINPID=" + strconv.Itoa(b.inspect().Pid)})
}

func TestSignalEndsACreatedContainer(t *testing.T) {
	b := newBundle(t, "")
	b.Process.Args = []string{"grep", "SigBlk", "/proc/self/status"}
	listener := listen(t, b.dir+"/pidfd")
	b.create("--pidfd-socket", "pidfd").ok()
	_, pidfd := receive(t, listener)
	testbed.Must(t, unix.PidfdSendSignal(int(pidfd.Fd()), unix.SIGTERM, nil, 0))
	b.awaitStop()
	b.lockrun("delete", b.id).ok()

	b.create().ok()
	b.lockrun("start", b.id).ok()
	b.awaitStop()
	equal(t, "the program's blocked signals", b.output(), "SigBlk:\t0000000000000000\n")
}
