# Runs the tests of `make test-vm` on a Debian 12 box. See docs/testing.md.
Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"
  # The default arguments follow links, and node_modules is a link into build/, which may be gone.
  config.vm.synced_folder ".", "/vagrant", type: "rsync",
    rsync__args: %w[--archive --delete], rsync__exclude: %w[.git/ /bin/ /build/]

  %w[virtualbox libvirt].each do |name|
    config.vm.provider name do |machine|
      machine.cpus = 2
      machine.memory = 4096
    end
  end

  config.vm.provision "setup", type: "shell", inline: <<~'SH'
    set -eu
    cd /vagrant
    export DEBIAN_FRONTEND=noninteractive PATH=/vagrant/build/go/bin:$PATH
    apt-get -qq update
    cat test/vm/packages test/vm/engine-packages | xargs apt-get -qq install --no-install-recommends
    scripts/setup build
    test/vm/provision
    systemctl stop docker.socket docker.service containerd.service

    # The toolchain moves out of root's cache, where the unprivileged tests cannot reach it.
    [ -d /usr/local/go ] || cp -rL "$(go env GOROOT)" /usr/local/go
    install "$(test/vm/crictl)" /usr/local/bin/crictl

    [ -e /swap ] || { fallocate -l 1G /swap && chmod 600 /swap && mkswap /swap; }
    grep -q '^/swap ' /proc/swaps || swapon /swap
  SH

  config.vm.provision "test", type: "shell", inline: <<~'SH'
    set -eu
    cd /vagrant
    export PATH=/usr/local/go/bin:$PATH
    make test-binaries
    mkdir -p build/vm
    test/vm/guest >build/vm/vagrant.log
    test/vm/report build/vm/vagrant.log
  SH
end
