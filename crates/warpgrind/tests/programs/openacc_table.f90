! Sums a module's table on the device. With the argument `bug`, the loop runs past the table's end.
module tables
  implicit none
  integer, parameter :: entries = 1000
  real(8) :: radii(entries)
  !$acc declare create(radii)
end module

program openacc_table
  use tables
  use openacc
  implicit none
  character(8) :: mode
  integer :: i, last
  logical :: on_host
  real(8) :: total

  call get_command_argument(1, mode)
  last = merge(entries + 24, entries, mode == "bug")
  !$acc parallel loop
  do i = 1, entries
    radii(i) = i
  end do

  !$acc serial copyout(on_host)
  on_host = acc_on_device(acc_device_host)
  !$acc end serial

  total = 0
  !$acc parallel loop reduction(+:total)
  do i = 1, last
    total = total + radii(i) ! BUG
  end do
  print '(a)', trim(merge("ok   ", "wrong", total == 500500 .and. .not. on_host))
end program
