# shellcheck shell=bash disable=SC2154  # setup.sh sets root.
# Runs a program of this machine on a processor with AVX-512, which Bochs emulates and qemu does not. Source it after
# setup.sh.

# shellcheck disable=SC2034  # scripts/matrix installs these.
bochs_packages=(bochs bochs-term bochsbios vgabios cpio genisoimage)
bochs_guest=${XDG_CACHE_HOME:-$HOME/.cache}/kiln/bochs
bochs_clock=50000000  # Instructions in an emulated second, which takes one or two real ones.

# Unpacks Debian's kernel, boot loader and shell. Installing them would change how this machine boots.
unpack_bochs_guest() (
  [[ ! -d $bochs_guest ]] || return 0
  local work=$bochs_guest.partial kernel package
  note "Unpacking Debian's kernel in $bochs_guest"
  rm -rf "$work"
  mkdir -p "$work/guest"
  cd "$work" || return
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$kernel" busybox-static isolinux syslinux-common >&2 ||
    fail "could not download Debian's kernel; run apt-get update"
  for package in *.deb; do dpkg-deb --extract "$package" root; done
  cp root/boot/vmlinuz-* guest/vmlinuz
  cp root/bin/busybox root/usr/lib/ISOLINUX/isolinux.bin root/usr/lib/syslinux/modules/bios/ldlinux.c32 guest
  mv guest "$bochs_guest"
  rm -rf "$work"
)

# make_bochs_disc FOLDER PROGRAM [ARGUMENT...]
# The kernel writes to the first serial port, the program to the second, and its exit status goes to the third.
make_bochs_disc() {
  local work=$1 program=$2 name variables=()
  shift 2
  mkdir -p "$work"/root/{dev,proc,sys,tmp} "$work/disc"
  cp "$bochs_guest/busybox" "$work/root"
  cp "$program" "$work/root/program"
  ldd "$program" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory="$work/root"
  cp --recursive --parents "$root/tests/io/fixtures" "$work/root"
  for name in $(compgen -e KILN_); do variables+=("$name=${!name@Q}"); done
  cat >"$work/root/init" <<END
#!/busybox sh
/busybox mount -t proc proc /proc; mount -t devtmpfs dev /dev; mount -t sysfs sys /sys
{
  stty -F /dev/ttyS1 115200 -opost
  if grep -q avx512f /proc/cpuinfo; then TERM=dumb ${variables[*]} /program ${*@Q}
  else echo "error: the emulated kernel has turned AVX-512 off"; false; fi
  status=\$?
} </dev/null >/dev/ttyS1 2>&1
printf %s \$status >/dev/ttyS2
poweroff -f
END
  chmod +x "$work/root/init"
  (cd "$work/root" && find . | cpio --quiet --create --format=newc) >"$work/disc/initrd"

  # Bochs 2.7 misreports the size of XSAVE's compacted forms, and is slow at moving strings a byte at a time. After a
  # panic, the triple fault ends the emulation.
  local options=(
    initrd=initrd 'console=ttyS0,115200' quiet 'clearcpuid=xsaves,xsavec,pku,erms,fsrm' panic=-1 reboot=triple
    mitigations=off nokaslr cryptomgr.notests init_on_alloc=0 no_timer_check
    tsc=reliable "tsc_early_khz=$((bochs_clock / 1000))"
  )
  echo "default vmlinuz ${options[*]}" >"$work/disc/isolinux.cfg"
  cp "$bochs_guest"/{vmlinuz,isolinux.bin,ldlinux.c32} "$work/disc"
  genisoimage -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table -o "$work/disc.iso" "$work/disc"
}

# run_in_bochs PROCESSOR PROGRAM [ARGUMENT...]
# Boots Linux with only the program, its shared libraries, the tests' fixtures and the KILN_ variables. Prints the
# program's output as it comes, and returns its exit status.
run_in_bochs() (
  processor=$1
  shift
  [[ -f $1 && -x $1 ]] || fail "$1 is not a program"
  unpack_bochs_guest
  work=$(mktemp -d)
  trap 'jobs -pr | xargs --no-run-if-empty kill -KILL; rm -rf "$work"' EXIT
  make_bochs_disc "$work" "$@"
  cd "$work" || return
  cat >bochsrc <<END
cpu: model=$processor, ips=$bochs_clock, reset_on_triple_fault=0
memory: guest=1024, host=1024
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=file, dev=output
com3: enabled=1, mode=file, dev=status
display_library: term
sound: driver=dummy
speaker: enabled=0
panic: action=fatal
END
  touch console output status
  # Debian's Bochs starts in its debugger.
  printf '%s\n' continue quit >commands
  TERM=dumb bochs -f bochsrc -rc commands </dev/null >log 2>&1 &
  tail --follow --lines=+1 --sleep-interval=0.2 --pid=$! output
  [[ -s status ]] || fail "the emulated machine stopped before the program ended:"$'\n'"$(tail console log)"
  return "$(<status)"
)
