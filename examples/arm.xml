<!-- A SCARA arm with a parallel gripper, over a table at z = 0. Both links are 0.3 m long. -->
<mujoco model="arm">
  <include file="objects.xml"/>
  <option integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default>
    <geom type="capsule" size="0.02"/>
    <position kp="1000" dampratio="1"/>
  </default>
  <worldbody>
    <light pos="0 0 2"/>
    <geom name="table" type="plane" size="1 1 0.1"/>
    <body name="upper-arm" pos="0 -0.4 0.3" gravcomp="1">
      <joint name="lift" type="slide"/>
      <joint name="shoulder"/>
      <geom fromto="0 0 0 0.3 0 0"/>
      <body pos="0.3 0 0" gravcomp="1">
        <joint name="elbow"/>
        <geom fromto="0 0 0 0.3 0 0"/>
        <!-- With "lift" at 0, the fingertips are at z = 0. -->
        <body name="hand" pos="0.3 0 -0.2" gravcomp="1">
          <joint name="wrist" armature="0.01"/>
          <geom fromto="0 0 0.02 0 0 0.2"/>
          <body gravcomp="1">
            <joint name="left" type="slide" axis="1 0 0" armature="0.1"/>
            <geom type="box" pos="0.004 0 -0.05" size="0.004 0.012 0.05"/>
          </body>
          <body gravcomp="1">
            <joint name="right" type="slide" axis="-1 0 0" armature="0.1"/>
            <geom type="box" pos="-0.004 0 -0.05" size="0.004 0.012 0.05"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="lift"/>
    <position joint="shoulder"/>
    <position joint="elbow"/>
    <position joint="wrist"/>
    <position joint="left"/>
    <position joint="right"/>
  </actuator>
</mujoco>
