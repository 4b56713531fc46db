package event

import "github.com/lockrun/lockrun/internal/sys/display"

// The options that give devices, as a [Denial] names them.
const (
	OptionDevice  = "--device"
	OptionAllGPUs = "--gpu all"
)

// WarnOfDevice words a [Denial.Warning] for a device.
func WarnOfDevice() string {
	return "the command could then use all that the device holds, and attack its driver"
}

// DeviceNotGiven is a hint for a device that the command names, and that the sandbox lacks.
type DeviceNotGiven struct{ Path string }

func (e DeviceNotGiven) Message() string {
	return e.Path + " is a device of the host's; give it with " + OptionDevice + " " + display.QuoteShell(e.Path)
}

// GPUNotGiven is a hint for a command that looks for a GPU.
type GPUNotGiven struct{}

func (GPUNotGiven) Message() string {
	return "the sandbox has no GPU; give it the host's with " + OptionAllGPUs
}

// DeviceLeftOut is a device of a box that the host can no longer give.
type DeviceLeftOut struct{ Err error }

func (e DeviceLeftOut) Message() string { return "the box starts without " + e.Err.Error() }

// CDISpecSkipped is a CDI spec that could not be read, and that the devices could do without.
type CDISpecSkipped struct{ Err error }

func (e CDISpecSkipped) Message() string { return "skipped the CDI spec " + e.Err.Error() }

// CDIHookSkipped is a hook whose purpose lockrun does not know.
type CDIHookSkipped struct{ Spec, Hook string }

func (e CDIHookSkipped) Message() string {
	return "lockrun runs no hook of a CDI spec, so the device may lack what " + e.Hook + " in " + e.Spec + " would set up"
}

// CUDANotFound is an NVIDIA GPU whose driver's libraries are in no known place.
type CUDANotFound struct{}

func (CUDANotFound) Message() string {
	return "--gpu found no libcuda.so.1 on the host; install the driver's libraries, or list them in a CDI spec with nvidia-ctk cdi generate"
}

// UVMNotLoaded is an NVIDIA driver that has yet to load its module for CUDA, which it does on first use.
type UVMNotLoaded struct{}

func (UVMNotLoaded) Message() string {
	return "CUDA needs /dev/nvidia-uvm, which a sandbox cannot make; run nvidia-modprobe -u -c 0 on the host"
}

// SeqpacketSocketsOpen is a weakness of a sandbox without namespaces that has both an NVIDIA GPU and a network.
type SeqpacketSocketsOpen struct{}

func (SeqpacketSocketsOpen) Message() string {
	return "CUDA needs Unix sockets of type SOCK_SEQPACKET, and this kernel's Landlock cannot keep them from the host's"
}

// ReadOnlyNodeIsWritable is a device or a FIFO that is shared read-only beneath a directory that the command may write to.
type ReadOnlyNodeIsWritable struct{ Path string }

func (e ReadOnlyNodeIsWritable) Message() string {
	return e.Path + " is shared read-only, but the command can write to it: a device or a FIFO cannot be read-only in an image, a root filesystem or a writable directory"
}
